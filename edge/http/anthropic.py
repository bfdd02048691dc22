"""Anthropic's Messages interface."""

import base64
import contextlib
import json
import re
import uuid
from typing import Any

from aiohttp import web

from edge.api.answer import Answer, Channel, Piece
from edge.api.errors import ContextExceeded, RequestError
from edge.api.parsing import check_counts, parse_request
from edge.api.pictures import is_picture_part
from edge.api.request import Request
from edge.http.exchange import KEEP_ALIVE, Event, Service, cost_fields, events_of, named_event, read_fields
from edge.http.fields import (
    Fields,
    as_object,
    as_parts,
    chat_fields,
    content_of,
    content_of_result,
    log_once,
    refuse,
    shared_fields,
    text_of,
    without,
)

TRANSLATED = ("stop_sequences", "thinking", "output_config", "output_format", "cache_control", "thread")
REMEDY_OF_REFUSED = {
    "mcp_servers": "offer their tools in `tools`",
    "container": "leave it out",
    "compaction": "ask for a summary in a message",
}
# Claude Code begins the system text with such a line, and a hash in it changes with each request.
PSEUDO_HEADER = re.compile(r"\A(x-anthropic-[\w-]+:.*\n?)+")
REMINDER = "<system-reminder>"
SIGNATURE = "edgellm"  # clients drop a thinking block that has none
SEALED = f"{SIGNATURE}:"  # begins a signature that carries the thinking, for a client that wants it omitted
QUICK_EFFORTS = ("low", "medium")  # at which adaptive thinking is off
BLOCK_OF_CHANNEL = {"text": "text", "reasoning": "thinking"}
STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "cancelled": "max_tokens"}
TYPE_OF_STATUS = {
    **{400: "invalid_request_error", 401: "authentication_error", 403: "permission_error"},
    **{404: "not_found_error", 405: "invalid_request_error", 413: "request_too_large", 503: "overloaded_error"},
}


class UnsupportedThread(RequestError):
    def __init__(self) -> None:
        super().__init__("unsupported", "threads are not stored; leave `thread` out, and send the whole history")


def error_body(error: RequestError, status: int = 500) -> Fields:
    message = str(error)
    if isinstance(error, ContextExceeded):  # on these words an agent compacts its history
        message = f"prompt is too long: {error.tokens} tokens > {error.context - 1} maximum; {message}"
    body: Fields = {"type": TYPE_OF_STATUS.get(status, "api_error"), "message": message}
    if isinstance(error, UnsupportedThread):  # on this code the SDK sends the whole history instead
        body["details"] = {"error_code": "thread_unsupported_request", "unsupported": []}
    return {"type": "error", "error": body}


class Anthropic:
    def __init__(self, service: Service) -> None:
        self._service = service

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/messages", self._create), web.post("/v1/messages/count_tokens", self._count)]

    async def _create(self, http: web.Request) -> web.StreamResponse:
        body = await read_fields(http)
        request = translate(body)
        reply = _Reply(self._service.model, omits_thinking=as_object(body, "thinking").get("display") == "omitted")
        if (request.max_tokens or 0) > (context := self._service.context()):  # an agent asks for all that Claude has
            request = request.model_copy(update={"max_tokens": context})
        if request.stream:
            return await self._service.stream(http, request, "text/event-stream", reply.encode, may_cut_call=True)
        answer = await self._service.answer(request, may_cut_call=True)
        for event in events_of(answer):
            reply.encode(event)
        return web.json_response(reply.message)

    async def _count(self, http: web.Request) -> web.Response:
        return web.json_response({"input_tokens": await self._service.count_tokens(translate(await read_fields(http)))})


def translate(body: Fields) -> Request:
    if as_object(body, "thread").get("type", "create") != "create":  # only a thread's first request is whole
        raise UnsupportedThread
    refuse(body, REMEDY_OF_REFUSED)
    check_counts(body)
    form = as_object(as_object(body, "output_config"), "format") or as_object(body, "output_format")
    choice, tools = body.get("tool_choice"), _Tools(body.get("tools"))
    fields = without(body, TRANSLATED) | {
        "messages": _messages(body.get("messages"), tools),
        "system": _system(body.get("system")),
        "tools": tools.offered(choice),
        "parallel_tool_calls": not (isinstance(choice, dict) and choice.get("disable_parallel_tool_use")),
        "stop": body.get("stop_sequences"),
        "think": _thinks(body),
        "response_format": form,
    }
    return parse_request(
        chat_fields(fields) | shared_fields(fields) | {"stream": body.get("stream"), "truncate": False}
    )


def _thinks(body: Fields) -> bool:
    kind, effort = as_object(body, "thinking").get("type", "disabled"), as_object(body, "output_config").get("effort")
    return kind != "disabled" and not (kind == "adaptive" and effort in QUICK_EFFORTS)


def _system(system: object) -> str | None:
    texts = [PSEUDO_HEADER.sub("", text_of([part])) for part in as_parts(system, "system")]
    return "\n\n".join(filter(None, texts)) if texts else None


class _Tools:
    """A deferred tool is defined in the result that loads it, so that all before that result is reused."""

    def __init__(self, tools: Any) -> None:
        self._sent = tools
        self._loaded: set[str] = set()
        own = [tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
        deferred = {str(tool.get("name")): tool for tool in own if tool.get("defer_loading")}
        searches_here = any(str(tool.get("type")).startswith("tool_search") for tool in own)  # which we cannot
        self._deferred = deferred if len(deferred) < len(own) and not searches_here else {}

    def load(self, name: str) -> str:
        """Returns what the model reads for a reference to the tool."""
        if name not in self._deferred or name in self._loaded:
            return name
        self._loaded.add(name)
        tool = self._deferred[name]
        definition = {"name": name, "description": tool.get("description"), "parameters": tool.get("input_schema")}
        return f"You can now call this function: {json.dumps(definition, ensure_ascii=False)}"

    def offered(self, choice: Any) -> Any:
        """Once the messages have been read."""
        if not isinstance(self._sent, list):
            return self._sent
        chosen, offered = choice.get("name") if isinstance(choice, dict) else None, []
        for tool in filter(_has_schema, self._sent):
            name = str(tool.get("name")) if isinstance(tool, dict) else ""
            if name in self._loaded:
                offered.append(tool | {"is_listed": False})
            elif name not in self._deferred or name == chosen:
                offered.append(tool)
        return offered


def _has_schema(tool: object) -> bool:
    """Anthropic's own tools come with none, since only its models know them."""
    if is_built_in := isinstance(tool, dict) and (tool.get("type") or "custom") != "custom":
        log_once("a tool that is built into Anthropic's models is left out")
    return not is_built_in


def _messages(messages: object, tools: _Tools) -> list[Fields]:
    if not (isinstance(messages, list) and all(isinstance(each, dict) for each in messages)):
        raise RequestError("invalid_request", "`messages` must be a list of objects")
    shaped: list[Fields] = []
    for message in messages:
        role, parts = message.get("role"), as_parts(message.get("content"), "content")
        results = _of_type(parts, "tool_result")
        shaped += (_result(block, tools) for block in results)
        calls = [
            {"id": part.get("id"), "function": {"name": part.get("name"), "arguments": part.get("input")}}
            for part in _of_type(parts, "tool_use")
        ]
        thoughts = "\n".join(map(_thought, _of_type(parts, "thinking")))
        said = [part for part in parts if part["type"] not in ("tool_result", "tool_use")]
        if any(map(is_picture_part, said)):
            shaped.append({"role": role, "content": content_of(list(map(_plain_document, said)))})
            continue
        texts = [text for part in said if (text := text_of([_plain_document(part)]))]
        if role != "assistant" and shaped and shaped[-1]["role"] == "tool":
            # As a message, a reminder would begin a turn, and templates then rewrite the turn before it.
            is_notice = any(map(_loads_tools, results))  # the client adds a line of its own to such a result
            while texts and ((is_reminder := texts[0].lstrip().startswith(REMINDER)) or role == "system" or is_notice):
                shaped[-1]["afterword"] = shaped[-1].get("afterword", "") + "\n\n" + texts.pop(0)
                is_notice &= is_reminder
            if not texts:
                continue
        shaped.append({"role": role, "content": "\n".join(texts), "tool_calls": calls, "reasoning": thoughts or None})
        if role == "system" and [each["role"] for each in shaped[-2:-1]] == ["user"]:
            shaped.insert(-1, shaped.pop())  # other models answer what they have read last
    return shaped


def _thought(block: Fields) -> str:
    if (signature := str(block.get("signature"))).startswith(SEALED):
        with contextlib.suppress(ValueError):
            return base64.b64decode(signature.removeprefix(SEALED)).decode()
    return str(block.get("thinking") or "")


def _result(block: Fields, tools: _Tools) -> Fields:
    def readable(part: Any) -> Any:
        if _is_reference(part):
            return {"text": tools.load(str(part.get("tool_name")))}
        return _plain_document(part) if isinstance(part, dict) else part

    content = block.get("content")
    result = content_of_result((list(map(readable, content)) or None) if isinstance(content, list) else content)
    if block.get("is_error"):
        result = _as_error(result) if isinstance(result, str) else [{"text": "Error:"}, *result]
    return {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": result}


def _as_error(text: str) -> str:
    """JSON stays JSON."""
    try:
        result = json.loads(text)
    except (ValueError, RecursionError):
        return f"Error: {text}"
    return text if isinstance(result, dict) and result.get("error") else f'{{"error": true, "result": {text}}}'


def _loads_tools(block: Fields) -> bool:
    return isinstance(content := block.get("content"), list) and any(map(_is_reference, content))


def _is_reference(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "tool_reference"


def _plain_document(part: Fields) -> Fields:
    source = part.get("source") if part.get("type") == "document" else None
    is_text = isinstance(source, dict) and source.get("type") == "text"
    return {"type": "text", "text": part["source"].get("data")} if is_text else part


def _of_type(parts: list[Fields], kind: str) -> list[Fields]:
    return [part for part in parts if part["type"] == kind]


class _Reply:
    """Builds the message, and the events that stream it."""

    def __init__(self, model: str, omits_thinking: bool) -> None:
        self._omits_thinking = omits_thinking
        self._omitted = ""  # of the open block
        self._blocks: list[Fields] = []
        self.message: Fields = {
            **{"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model},
            **{"content": self._blocks, "stop_reason": None, "stop_sequence": None},
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        self._channel: Channel | None = None  # of the open block
        self._has_begun = False

    def encode(self, event: Event | RequestError) -> str:
        if isinstance(event, RequestError):
            return named_event("error", **without(error_body(event), ["type"]))
        start = "" if self._has_begun else named_event("message_start", message=self.message)
        self._has_begun = True
        if event == KEEP_ALIVE:
            return start + named_event("ping")
        return start + (self._say(event) if isinstance(event, Piece) else self._end(event))

    def _say(self, piece: Piece) -> str:
        kind, events = BLOCK_OF_CHANNEL[piece.channel], ""
        if piece.channel != self._channel:
            unsigned = {"signature": ""} if kind == "thinking" else {}
            events = self._close() + self._open({"type": kind, kind: "", **unsigned})
            self._channel = piece.channel
        if kind == "thinking" and self._omits_thinking:
            self._omitted += piece.text
            return events + named_event("ping")
        self._blocks[-1][kind] += piece.text
        return events + self._delta({"type": f"{kind}_delta", kind: piece.text})

    def _end(self, answer: Answer) -> str:
        events = self._close()
        for call in (each.function for each in answer.tool_calls):
            events += self._open(
                {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": call.name, "input": {}}
            )
            events += self._delta({"type": "input_json_delta", "partial_json": json.dumps(call.arguments)})
            events += self._block_event("stop")
            self._blocks[-1]["input"] = call.arguments
        stop = answer.stop_string if answer.finish_reason == "stop" else None
        ending = {"stop_reason": "stop_sequence" if stop else STOP_REASONS[answer.finish_reason], "stop_sequence": stop}
        usage = {
            "input_tokens": answer.usage.prompt_tokens - answer.usage.cached_tokens,
            "cache_read_input_tokens": answer.usage.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": answer.usage.completion_tokens,
            **cost_fields(answer),
        }
        self.message |= ending | {"usage": usage}
        return events + named_event("message_delta", delta=ending, usage=usage) + named_event("message_stop")

    def _open(self, block: Fields) -> str:
        self._blocks.append(block)
        return self._block_event("start", content_block=block)

    def _close(self) -> str:
        channel, self._channel = self._channel, None
        if channel == "reasoning":
            omitted, self._omitted = self._omitted, ""
            signature = SEALED + base64.b64encode(omitted.encode()).decode() if omitted else SIGNATURE
            self._blocks[-1]["signature"] = signature
            return self._delta({"type": "signature_delta", "signature": signature}) + self._block_event("stop")
        return self._block_event("stop") if channel else ""

    def _delta(self, delta: Fields) -> str:
        return self._block_event("delta", delta=delta)

    def _block_event(self, name: str, **fields: Fields) -> str:
        return named_event(f"content_block_{name}", index=len(self._blocks) - 1, **fields)
