"""OpenAI's Responses interface, and its conversations, which are our named ones."""

import itertools
import json
import re
import time
import uuid
from typing import Any, NamedTuple

from aiohttp import web

from edge.api.answer import Answer, Channel, Piece
from edge.api.errors import ContextExceeded, RequestError
from edge.api.messages import ToolCall
from edge.api.parsing import check_counts, parse_request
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
from edge.http.openai import error_body

TRANSLATED = ("input", "instructions", "max_output_tokens", "text", "truncation", "conversation", "prompt_cache_key")
ECHOED = ("instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "tool_choice", "tools")
REMEDY_OF_REFUSED = {
    "previous_response_id": "send the whole history as `input`, or name a `conversation`",
    "background": "leave it out, and wait for the answer",
    "prompt": "send `instructions` and `input`",
}
FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
# A conversation stores a call under its id within the answer. The client's is that, made unique by a suffix.
ISSUED_CALL_ID = re.compile(r"(call_\d+)_[0-9a-f]{32}")


class _Origin(NamedTuple):
    """How the client knows a tool. The model sees plain functions."""

    name: Any
    namespace: Any = None
    takes_free_text: bool = False

    @property
    def function_name(self) -> Any:
        return self.name if self.namespace in (None, "functions") else f"{self.namespace}__{self.name}"


class Responses:
    def __init__(self, service: Service) -> None:
        self._service = service

    def routes(self) -> list[web.RouteDef]:
        return [
            *(web.post("/v1/responses", self._create), web.post("/v1/responses/input_tokens", self._count)),
            *(web.post("/v1/conversations", _new_conversation), web.delete("/v1/conversations/{name:.+}", self._end)),
        ]

    async def _create(self, http: web.Request) -> web.StreamResponse:
        body = await read_fields(http)
        request, reply = translate(body), _Reply(self._service.model, body)
        if request.stream:
            try:
                return await self._service.stream(http, request, "text/event-stream", reply.encode, may_cut_call=True)
            except ContextExceeded as error:  # Codex recognises it only as an event
                return web.Response(text=reply.encode(error), content_type="text/event-stream")
        answer = await self._service.answer(request, may_cut_call=True)
        for event in events_of(answer):
            reply.encode(event)
        return web.json_response(reply.response)

    async def _count(self, http: web.Request) -> web.Response:
        count = await self._service.count_tokens(translate(await read_fields(http)))
        return web.json_response({"object": "response.input_tokens", "input_tokens": count})

    async def _end(self, http: web.Request) -> web.Response:
        name = http.match_info["name"]
        was_known = await self._service.end_conversation(name)
        return web.json_response({"id": name, "object": "conversation.deleted", "deleted": was_known})


async def _new_conversation(http: web.Request) -> web.Response:
    """Only a fresh name: a conversation begins with its first request."""
    refuse(await read_fields(http) if http.can_read_body else {}, {"items": "send them as the first `input`"})
    return web.json_response({"id": _new_id("conv"), "object": "conversation", "created_at": int(time.time())})


def translate(body: Fields) -> Request:
    refuse(body, REMEDY_OF_REFUSED)
    if "logprobs" in str(body.get("include")):
        raise RequestError("unsupported", "logprobs are not supported; leave them out of `include`")
    if not (body.get("input") or body.get("instructions")):
        raise RequestError("invalid_request", "there is nothing to answer; send `input`")
    tools = _all_tools(body)
    fields = without(body, TRANSLATED) | {
        "messages": _messages(body.get("input")) or [{"role": "user", "content": ""}],
        "system": body.get("instructions"),
        "tools": [function for _, function in tools] if tools or "tools" in body else None,
        "tool_choice": _tool_choice(body.get("tool_choice"), [origin for origin, _ in tools]),
        "max_tokens": body.get("max_output_tokens"),
        "response_format": as_object(as_object(body, "text"), "format"),
    }
    conversation = body.get("conversation")
    ours = {
        "stream": body.get("stream"),
        "conversation": conversation.get("id") if isinstance(conversation, dict) else conversation,
        "truncate": body.get("truncation") == "auto" or conversation is not None,
    }
    return parse_request(chat_fields(fields) | shared_fields(fields) | ours)


def _all_tools(body: Fields) -> list[tuple[_Origin, Fields]]:
    """Those of `tools`, and of the input's items. A later one replaces its namesake."""
    items = as_parts(body.get("input"), "input", default_type="message")
    lists = [body.get("tools"), *(item.get("tools") for item in items if item["type"] == "additional_tools")]
    return list({str(pair[0].function_name): pair for tools in lists for pair in _tools(tools)}.values())


def _tool_choice(choice: Any, origins: list[_Origin]) -> Any:
    """With the names that the model sees."""

    def functions(named: Fields) -> list[Fields]:
        name, namespace = named.get("name"), named.get("namespace")
        if named.get("type") == "namespace":
            meant = [each for each in origins if each.namespace == name]
        else:
            meant = [each for each in origins if (each.name, each.namespace) == (name, namespace)]
            meant = meant or [each for each in origins if each.name == name and namespace is None]
        return [{"name": each.function_name} for each in meant] or [named]

    if not isinstance(choice, dict):
        return choice
    if choice.get("type") != "allowed_tools" or "tools" not in choice:
        return functions(choice)[0]
    check_counts(choice)
    return choice | {"tools": [each for named in as_parts(choice["tools"], "tools") for each in functions(named)]}


def _tools(tools: object, namespace: object = None) -> list[tuple[_Origin, Fields]]:
    check_counts({"tools": tools})
    found: list[tuple[_Origin, Fields]] = []
    for tool in as_parts(tools, "tools", default_type="function"):
        origin = _Origin(tool.get("name"), namespace, tool["type"] == "custom")
        if tool["type"] == "namespace" and namespace is None:
            found += _tools(tool.get("tools"), str(tool.get("name")))
        elif tool["type"] == "function":
            found.append((origin, tool | {"name": origin.function_name}))
        elif origin.takes_free_text:
            grammar = as_object(tool, "format").get("definition")
            description = f"{tool.get('description') or ''}" + (f"\nThe input's grammar:\n{grammar}" if grammar else "")
            found.append((origin, {"name": origin.function_name, "description": description, "parameters": FREE_TEXT}))
        else:
            log_once("a tool that is built into OpenAI's models is left out")
    return found


def _messages(items: object) -> list[Fields]:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    shaped: list[Fields] = []
    sent_calls: set[str] = set()

    def own_turn() -> Fields:
        """The reasoning, text and calls of one answer come as separate items."""
        if not shaped or shaped[-1]["role"] != "assistant":
            shaped.append({"role": "assistant", "content": "", "tool_calls": []})
        return shaped[-1]

    for item in as_parts(items, "input", default_type="message"):
        kind = item["type"]
        if kind == "message" and item.get("role") == "assistant":
            own_turn()["content"] += text_of(as_parts(item.get("content"), "content"))
        elif kind == "message":
            shaped.append({"role": item.get("role"), "content": content_of(as_parts(item.get("content"), "content"))})
        elif kind == "reasoning":
            own_turn()["reasoning"] = text_of(as_parts(item.get("content") or item.get("summary"), "summary"))
        elif kind in ("function_call", "custom_tool_call"):
            name = _Origin(item.get("name"), item.get("namespace")).function_name
            arguments = item.get("arguments") if kind == "function_call" else {"input": item.get("input")}
            sent_calls.add(str(item.get("call_id")))
            own_turn()["tool_calls"].append(
                {"id": item.get("call_id"), "function": {"name": name, "arguments": arguments}}
            )
        elif kind in ("function_call_output", "custom_tool_call_output"):
            call_id = item.get("call_id")
            if str(call_id) not in sent_calls and (issued := ISSUED_CALL_ID.fullmatch(str(call_id))):
                call_id = issued[1]
            shaped.append({"role": "tool", "tool_call_id": call_id, "content": content_of_result(item.get("output"))})
        elif kind != "additional_tools":
            raise RequestError("unsupported", f"an item of the type {kind!r:.40} is not supported; send its text")
    return shaped


class _Layout(NamedTuple):
    """Where a channel's text goes in an item, and the names of its events."""

    parts: str
    part_events: str
    text_events: str


LAYOUTS: dict[Channel, _Layout] = {
    "text": _Layout("content", "content_part", "output_text"),
    "reasoning": _Layout("summary", "reasoning_summary_part", "reasoning_summary_text"),
}


class _Reply:
    """Builds the response, and the events that stream it."""

    def __init__(self, model: str, body: Fields) -> None:
        self._items: list[Fields] = []
        self._head: Fields = {
            **{"id": _new_id("resp"), "object": "response", "created_at": int(time.time()), "model": model},
            **{"status": "in_progress", "error": None, "incomplete_details": None, "output": []},
            **{"parallel_tool_calls": True, "tool_choice": "auto", "tools": []},
        }
        self.response = self._head | {name: body[name] for name in ECHOED if name in body} | {"output": self._items}
        self._origins = {str(origin.function_name): origin for origin, _ in _all_tools(body)}
        self._numbers = itertools.count()
        self._channel: Channel | None = None  # of the open item
        self._has_begun = False

    def encode(self, event: Event | RequestError) -> str:
        start = "" if self._has_begun else self._event("created", response=self.response)
        if not self._has_begun or event == KEEP_ALIVE:  # a comment would not reset Codex's idle timer
            start += self._event("in_progress", response=self._head)
        self._has_begun = True
        if isinstance(event, RequestError):
            self.response |= {"status": "failed"} | error_body(event, has_own_codes=False)
            return start + self._event("failed", response=self.response)
        if isinstance(event, Piece):
            return start + (self._say(event) if event.text else "")
        return start + self._end(event)

    def _say(self, piece: Piece) -> str:
        layout, events = LAYOUTS[piece.channel], ""
        if piece.channel != self._channel:
            events, self._channel = self._close(), piece.channel
            if piece.channel == "text":
                events += self._open("msg", type="message", role="assistant", content=[])
                part: Fields = {"type": "output_text", "text": "", "annotations": []}
            else:
                events += self._open("rs", type="reasoning", summary=[])
                part = {"type": "summary_text", "text": ""}
            self._items[-1][layout.parts].append(part)
            events += self._part_event(layout, f"{layout.part_events}.added", part=part)
        self._items[-1][layout.parts][0]["text"] += piece.text
        return events + self._part_event(layout, f"{layout.text_events}.delta", delta=piece.text, logprobs=[])

    def _end(self, answer: Answer) -> str:
        status = "completed" if answer.finish_reason in ("stop", "tool_calls") else "incomplete"
        events = self._close(status) + "".join(map(self._call, answer.tool_calls))
        usage = answer.usage
        self.response |= {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},  # required, though they are not counted apart
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
                **cost_fields(answer),
            },
        }
        return events + self._event(status, response=self.response)

    def _call(self, made: ToolCall) -> str:
        call = made.function
        origin = self._origins.get(call.name, _Origin(call.name))
        kind, field, value = "function_call", "arguments", json.dumps(call.arguments)
        if origin.takes_free_text:
            kind, field, value = "custom_tool_call", "input", str(call.arguments.get("input", ""))
        extras = {field: ""} | ({"namespace": origin.namespace} if origin.namespace else {})
        events = self._open("fc", type=kind, call_id=_new_id(made.id or "call"), name=origin.name, **extras)
        self._items[-1][field] = value
        events += self._item_event(f"{kind}_{field}.delta", delta=value)
        events += self._item_event(f"{kind}_{field}.done", name=origin.name, **{field: value})
        return events + self._done("completed")

    def _open(self, id_prefix: str, **item: object) -> str:
        self._items.append({"id": _new_id(id_prefix), "status": "in_progress", **item})
        return self._item_event("output_item.added", item=self._items[-1])

    def _close(self, status: str = "completed") -> str:
        if not self._channel:
            return ""
        layout, self._channel = LAYOUTS[self._channel], None
        (part,) = self._items[-1][layout.parts]
        events = self._part_event(layout, f"{layout.text_events}.done", text=part["text"], logprobs=[])
        return events + self._part_event(layout, f"{layout.part_events}.done", part=part) + self._done(status)

    def _done(self, status: str) -> str:
        self._items[-1]["status"] = status
        return self._item_event("output_item.done", item=self._items[-1])

    def _part_event(self, layout: _Layout, kind: str, /, **fields: object) -> str:
        return self._item_event(kind, **{f"{layout.parts}_index": 0}, **fields)

    def _item_event(self, kind: str, /, **fields: object) -> str:
        return self._event(kind, item_id=self._items[-1]["id"], output_index=len(self._items) - 1, **fields)

    def _event(self, kind: str, /, **fields: object) -> str:
        return named_event(f"response.{kind}", sequence_number=next(self._numbers), **fields)


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"
