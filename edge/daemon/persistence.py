"""Saves and restores the prefix cache and conversations across restarts, and prefills the prompts to warm."""

import contextlib
import logging
import time
from pathlib import Path

from common.decoding import decode_text, with_unix_newlines
from common.errors import UserError
from edge.api.errors import RequestError
from edge.api.parsing import MAX_PAYLOAD_BYTES, decode_payload, parse_request
from edge.api.request import Request
from edge.daemon.recording import HouseRecorder
from edge.engine.prefix_cache.files import PrefixFiles
from edge.runner.conversations import Conversations
from edge.runner.runner import Runner
from edge.settings import Settings
from npu.bundle.reader import Bundle

log = logging.getLogger(__name__)
PREFIX_FOLDER = "prefixes"
CONVERSATIONS_FILE = "conversations.json"
PREFIX_WRITE_SECONDS, HISTORY_WRITE_SECONDS = 300, 30  # at least this long between two writes
PROMPT_FIELDS = ("prompt", "messages", "system", "tools", "think")


class PrefixPersistence:
    def __init__(self, settings: Settings, bundle: Bundle, runner: Runner, folder_budget: int) -> None:
        self._runner = runner
        self._histories_path = settings.state_dir / CONVERSATIONS_FILE
        self._histories = self._histories_path if settings.save_conversations else None
        self._prefixes = PrefixFiles(
            settings.state_dir / PREFIX_FOLDER,
            folder_budget,
            runner.engine.live.cache,
            runner.engine.executor.memory,
            bundle.identity,
            settings.kv,
        )
        self._recorder = HouseRecorder(settings.state_dir) if settings.record_house else None
        self._prefixes_due = self._histories_due = self._house_due = time.monotonic()
        self._searched_at = -1  # the engine's count of sequences, when the cache was last searched

    def restore(self, prompts: list[Request]) -> None:
        self._prefixes.load(with_conversations=self._histories is not None)
        if self._histories:
            self._runner.conversations.load(self._histories)
        for request in prompts:
            try:
                for _ in range(2):  # so that it counts as used twice, and is saved
                    usage = self._runner.warm(request).usage
            except RequestError as error:
                raise UserError(f"cannot warm a prompt of the `warm` setting: {error}") from None
            log.info("warmed a prompt of %d tokens", usage.prompt_tokens)

    def save_if_due(self) -> None:
        now, finished = time.monotonic(), self._runner.engine.finished
        if self._histories and now >= self._histories_due and self._runner.conversations.save(self._histories):
            self._histories_due = now + HISTORY_WRITE_SECONDS
        if self._recorder and now >= self._house_due and self._recorder.save(self._runner.last_house):
            self._house_due = now + HISTORY_WRITE_SECONDS
        if now >= self._prefixes_due and finished != self._searched_at:
            self._searched_at = finished
            if self._prefixes.save_shared():
                self._prefixes_due = now + PREFIX_WRITE_SECONDS

    def end_conversation(self, name: str) -> bool:
        """Its files go at once, also those from a time when conversations were saved. False if it is unknown."""
        was_known, saved = self._runner.end_conversation(name), Conversations()
        try:
            self._prefixes.remove_conversation(name)  # first, since that may free the room for the histories
            saved.load(self._histories_path)
            if was_saved := saved.forget(name):
                saved.write(self._histories_path)
        except OSError as error:
            raise UserError(
                f"the conversation cannot be removed from the state folder ({error.strerror}), so a restart could "
                "bring it back; make room there, or make it writable, and end the conversation again"
            ) from error
        return was_saved or was_known

    def save_all(self) -> None:
        self._prefixes.save_shared()
        if self._recorder:
            self._recorder.save(self._runner.last_house)
        if self._histories:
            self._runner.conversations.save(self._histories)
            self._prefixes.save_conversations()


def read_warm_prompt(path: Path) -> Request:
    """System text, or a JSON request. What a client adds for its own server, such as `model`, is passed over."""
    with path.open("rb") as file:
        data = file.read(MAX_PAYLOAD_BYTES + 1)
    try:
        with contextlib.suppress(UnicodeDecodeError):  # decode_payload reports it
            data = with_unix_newlines(decode_text(data)).encode() if len(data) <= MAX_PAYLOAD_BYTES else data
        fields = {name: value for name, value in decode_payload(data).items() if name in PROMPT_FIELDS}
        if fields.keys() == {"prompt"}:
            fields = {"system": fields["prompt"]}
        return parse_request(({} if "messages" in fields else {"prompt": "Hello"}) | fields | {"max_tokens": 1})
    except UserError as error:
        raise UserError(f"cannot warm {path}: {error}") from None
