"""Anthropic's Messages interface."""

import json
import re
import uuid

from aiohttp import web

from edge.api.answer import Answer, Channel, Piece
from edge.api.errors import ContextExceeded, RequestError
from edge.api.parsing import check_counts, parse_request
from edge.api.request import Request
from edge.http.exchange import KEEP_ALIVE, Event, Service, cost_fields, events_of, named_event, read_fields
from edge.http.fields import (
    UNREADABLE,
    Fields,
    as_object,
    as_parts,
    chat_fields,
    log_once,
    refuse,
    shared_fields,
    text_of,
    without,
)

TRANSLATED = ("stop_sequences", "thinking", "output_config", "output_format", "cache_control")
REMEDY_OF_REFUSED = {"mcp_servers": "offer their tools in `tools`", "container": "leave it out"}
# Claude Code begins the system text with such a line, and a hash in it changes with each request.
PSEUDO_HEADER = re.compile(r"\A(x-anthropic-[\w-]+:.*\n?)+")
REMINDER = "<system-reminder>"
SIGNATURE = "edgellm"  # clients drop a thinking block that has none
BLOCK_OF_CHANNEL = {"text": "text", "reasoning": "thinking"}
STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "cancelled": "max_tokens"}
TYPE_OF_STATUS = {
    **{400: "invalid_request_error", 401: "authentication_error", 403: "permission_error"},
    **{404: "not_found_error", 405: "invalid_request_error", 413: "request_too_large", 503: "overloaded_error"},
}


def error_body(error: RequestError, status: int = 500) -> Fields:
    message = str(error)
    if isinstance(error, ContextExceeded):  # on these words an agent compacts its history
        message = f"prompt is too long: {error.tokens} tokens > {error.context - 1} maximum; {message}"
    return {"type": "error", "error": {"type": TYPE_OF_STATUS.get(status, "api_error"), "message": message}}


class Anthropic:
    def __init__(self, service: Service) -> None:
        self._service = service

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/messages", self._create), web.post("/v1/messages/count_tokens", self._count)]

    async def _create(self, http: web.Request) -> web.StreamResponse:
        request, reply = translate(await read_fields(http)), _Reply(self._service.model)
        if request.messages[-1].role == "assistant":
            raise RequestError("unsupported", "an answer always begins a new turn; end `messages` with the user's")
        if request.stream:
            return await self._service.stream(http, request, "text/event-stream", reply.encode, may_cut_call=True)
        answer = await self._service.answer(request, may_cut_call=True)
        for event in events_of(answer):
            reply.encode(event)
        return web.json_response(reply.message)

    async def _count(self, http: web.Request) -> web.Response:
        return web.json_response({"input_tokens": await self._service.count_tokens(translate(await read_fields(http)))})


def translate(body: Fields) -> Request:
    refuse(body, REMEDY_OF_REFUSED)
    check_counts(body)
    form = as_object(as_object(body, "output_config"), "format") or as_object(body, "output_format")
    choice = body.get("tool_choice")
    fields = without(body, TRANSLATED) | {
        "messages": _messages(body.get("messages")),
        "system": _system(body.get("system")),
        "tools": list(filter(_has_schema, tools)) if isinstance(tools := body.get("tools"), list) else tools,
        "parallel_tool_calls": not (isinstance(choice, dict) and choice.get("disable_parallel_tool_use")),
        "stop": body.get("stop_sequences"),
        "think": as_object(body, "thinking").get("type", "disabled") != "disabled",
        "response_format": form,
    }
    return parse_request(
        chat_fields(fields) | shared_fields(fields) | {"stream": body.get("stream"), "truncate": False}
    )


def _system(system: object) -> str | None:
    texts = [PSEUDO_HEADER.sub("", text_of([part])) for part in as_parts(system, "system")]
    return "\n\n".join(filter(None, texts)) if texts else None


def _has_schema(tool: object) -> bool:
    """Anthropic's own tools come with none, since only its models know them."""
    if is_built_in := isinstance(tool, dict) and (tool.get("type") or "custom") != "custom":
        log_once("a tool that is built into Anthropic's models is left out")
    return not is_built_in


def _messages(messages: object) -> list[Fields]:
    if not (isinstance(messages, list) and all(isinstance(each, dict) for each in messages)):
        raise RequestError("invalid_request", "`messages` must be a list of objects")
    shaped: list[Fields] = []
    for message in messages:
        role, parts = message.get("role"), as_parts(message.get("content"), "content")
        shaped += map(_result, _of_type(parts, "tool_result"))
        calls = [
            {"id": part.get("id"), "function": {"name": part.get("name"), "arguments": part.get("input")}}
            for part in _of_type(parts, "tool_use")
        ]
        thoughts = "\n".join(str(part.get("thinking") or "") for part in _of_type(parts, "thinking"))
        said = [part for part in parts if part["type"] not in ("tool_result", "tool_use")]
        texts = [text for part in said if (text := text_of([_plain_document(part)]))]
        if role != "assistant" and shaped and shaped[-1]["role"] == "tool":
            # As a message, a reminder would begin a turn, and templates then rewrite the turn before it.
            while texts and (role == "system" or texts[0].lstrip().startswith(REMINDER)):
                shaped[-1]["content"] += "\n\n" + texts.pop(0)
            if not texts:
                continue
        shaped.append({"role": role, "content": "\n".join(texts), "tool_calls": calls, "reasoning": thoughts or None})
    return shaped


def _result(block: Fields) -> Fields:
    parts = [
        {"type": "text", "text": str(part.get("tool_name"))} if part["type"] == "tool_reference" else part
        for part in as_parts(block.get("content"), "content")
    ]
    text = text_of(list(map(_plain_document, parts)), for_media=UNREADABLE)
    return {
        "role": "tool",
        "tool_call_id": block.get("tool_use_id"),
        "content": "Error: " * bool(block.get("is_error")) + text,
    }


def _plain_document(part: Fields) -> Fields:
    source = as_object(part, "source") if part["type"] == "document" else {}
    return {"type": "text", "text": source.get("data")} if source.get("type") == "text" else part


def _of_type(parts: list[Fields], kind: str) -> list[Fields]:
    return [part for part in parts if part["type"] == kind]


class _Reply:
    """Builds the message, and the events that stream it."""

    def __init__(self, model: str) -> None:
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
            self._blocks[-1]["signature"] = SIGNATURE
            return self._delta({"type": "signature_delta", "signature": SIGNATURE}) + self._block_event("stop")
        return self._block_event("stop") if channel else ""

    def _delta(self, delta: Fields) -> str:
        return self._block_event("delta", delta=delta)

    def _block_event(self, name: str, **fields: Fields) -> str:
        return named_event(f"content_block_{name}", index=len(self._blocks) - 1, **fields)
