"""Saves and restores the prefix cache and conversations across restarts, and prefills the prompts to warm."""

import logging
import time
from pathlib import Path

from common.errors import UserError
from edge.api.errors import RequestError
from edge.api.parsing import MAX_PAYLOAD_BYTES, decode_payload, parse_request
from edge.api.request import Request
from edge.engine.engine import Engine
from edge.engine.prefix_cache.files import PrefixFiles
from edge.settings import Settings
from npu.bundle.reader import Bundle

log = logging.getLogger(__name__)
PREFIX_FOLDER = "prefixes"
CONVERSATIONS_FILE = "conversations.json"
SECONDS_BETWEEN_WRITES = 300
PROMPT_FIELDS = ("prompt", "messages", "system", "tools", "think")


class PrefixPersistence:
    def __init__(self, settings: Settings, bundle: Bundle, engine: Engine, folder_budget: int) -> None:
        self._engine = engine
        self._histories = settings.state_dir / CONVERSATIONS_FILE if settings.save_conversations else None
        self._prefixes = PrefixFiles(
            settings.state_dir / PREFIX_FOLDER,
            folder_budget,
            engine.context.cache,
            engine.executor.cache,
            bundle.identity,
            settings.kv,
        )
        self._next_write = time.monotonic()

    def restore(self, prompts: list[Request]) -> None:
        self._prefixes.load(with_conversations=self._histories is not None)
        if self._histories:
            self._engine.conversations.load(self._histories)
        for request in prompts:
            try:
                for _ in range(2):  # so that it counts as used twice, and is saved
                    usage = self._engine.answer(request).usage
            except RequestError as error:
                raise UserError(f"cannot warm a prompt of the `warm` setting: {error}") from None
            log.info("warmed a prompt of %d tokens", usage.prompt_tokens)

    def save_if_due(self) -> None:
        if time.monotonic() >= self._next_write and self._save():
            self._next_write = time.monotonic() + SECONDS_BETWEEN_WRITES

    def save_all(self) -> None:
        self._save()
        if self._histories:
            self._prefixes.save_conversations()

    def _save(self) -> bool:
        wrote_histories = self._histories is not None and self._engine.conversations.save(self._histories)
        return self._prefixes.save_shared() or wrote_histories


def read_warm_prompt(path: Path) -> Request:
    """System text, or a JSON request. What a client adds for its own server, such as `model`, is passed over."""
    with path.open("rb") as file:
        data = file.read(MAX_PAYLOAD_BYTES + 1)
    try:
        fields = {name: value for name, value in decode_payload(data).items() if name in PROMPT_FIELDS}
        if fields.keys() == {"prompt"}:
            fields = {"system": fields["prompt"]}
        return parse_request(({} if "messages" in fields else {"prompt": "Hello"}) | fields | {"max_tokens": 1})
    except UserError as error:
        raise UserError(f"cannot warm {path}: {error}") from None
