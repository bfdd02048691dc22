"""Puts one request to a model: a bundle in this process, or a server."""

import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from common.errors import UserError
from edge.api.errors import RequestError
from edge.api.messages import FunctionCall, Message
from edge.api.parsing import parse_request
from edge.runner.runner import Runner

MAX_TOKENS = 160
PATIENCE_SECONDS = 900  # a board may need minutes for a house's first command
MAX_REPLY_BYTES = 1 << 20
FAULTS_OF_THE_SETUP = (401, 403, 404, 405)


class BackendReply(NamedTuple):
    calls: tuple[FunctionCall, ...] = ()
    text: str = ""
    joules: float | None = None  # by the server's own meter
    error: str | None = None
    used_model: bool = True


class Backend(Protocol):
    def ask(self, messages: Sequence[Message], tools: list[dict[str, Any]]) -> BackendReply: ...


class LocalModel:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def ask(self, messages: Sequence[Message], tools: list[dict[str, Any]]) -> BackendReply:
        try:
            request = parse_request(_question(messages, tools) | {"temperature": 0, "max_tokens": MAX_TOKENS})
            answer = self._runner.answer(request)
        except RequestError as error:
            return BackendReply(error=str(error))
        return BackendReply(
            tuple(call.function for call in answer.tool_calls), answer.text, used_model=answer.usage.prompt_tokens > 0
        )


class Server:
    """One whose URL ends in /v1 is asked in OpenAI's way, and any other in Ollama's."""

    def __init__(self, url: str, model: str, token: str | None) -> None:
        self._is_openai = url.rstrip("/").endswith("/v1")
        self._url = url.rstrip("/") + ("/chat/completions" if self._is_openai else "/api/chat")
        sampling = {"temperature": 0, "max_tokens": MAX_TOKENS}
        options = {"options": {"temperature": 0, "num_predict": MAX_TOKENS, "num_ctx": 8192}}
        self._fields = {"model": model, "stream": False, **(sampling if self._is_openai else options)}
        self._token = token

    def ask(self, messages: Sequence[Message], tools: list[dict[str, Any]]) -> BackendReply:
        try:
            return self._read(json.loads(self._post(self._fields | _question(messages, tools, self._is_openai))))
        except urllib.error.HTTPError as error:
            cause = f"{error.code} {error.read(300).decode(errors='replace')}"
            if error.code in FAULTS_OF_THE_SETUP:
                hint = "check --model, the token, and whether the URL should end in /v1"
                raise UserError(f"{self._url} answers {cause}; {hint}") from None
            return BackendReply(error=cause)
        except (OSError, http.client.HTTPException) as error:
            raise UserError(f"cannot ask {self._url}: {error}; check the URL and the server") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return BackendReply(error=f"the reply cannot be read ({error!r:.200})")

    def _post(self, fields: dict[str, Any]) -> bytes:
        request = urllib.request.Request(self._url, json.dumps(fields).encode(), {"Content-Type": "application/json"})
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        with urllib.request.urlopen(request, timeout=PATIENCE_SECONDS) as response:
            return bytes(response.read(MAX_REPLY_BYTES))

    def _read(self, body: Any) -> BackendReply:
        message = body["choices"][0]["message"] if self._is_openai else body["message"]
        energy = (body.get("usage") or body).get("energy")
        calls = tuple(FunctionCall.model_validate(call["function"]) for call in message.get("tool_calls") or ())
        tokens = (body.get("usage") or {}).get("prompt_tokens") if self._is_openai else body.get("prompt_eval_count")
        joules = float(energy["joules"]) if energy else None
        return BackendReply(calls, str(message.get("content") or ""), joules, used_model=tokens != 0)


def _question(messages: Sequence[Message], tools: list[dict[str, Any]], is_openai: bool = False) -> dict[str, Any]:
    written: list[dict[str, Any]] = [
        message.model_dump(mode="json", exclude_defaults=True) | {"content": message.content} for message in messages
    ]
    for call in (call for message in written for call in message.get("tool_calls", ())):
        arguments = call["function"].get("arguments", {})
        call["type"], call["function"]["arguments"] = "function", json.dumps(arguments) if is_openai else arguments
    return {"messages": written, "tools": tools}
