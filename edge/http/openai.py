"""OpenAI's interface."""

import json
import time
import uuid

from aiohttp import web

from edge.api.answer import Answer, Piece
from edge.api.errors import RequestError, UnfinishedCall
from edge.api.parsing import parse_request
from edge.http.exchange import Event, Service, cost_fields, read_fields
from edge.http.fields import Fields, as_object, chat_fields, shared_fields

FIELD_OF_CHANNEL = {"text": "content", "reasoning": "reasoning_content"}


def error_body(error: RequestError) -> Fields:
    return {"error": {"message": str(error), "type": error.code, "code": error.code, "param": None}}


class OpenAi:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._started = int(time.time())

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/v1/models", self._models), web.post("/v1/chat/completions", self._complete)]

    async def _models(self, http: web.Request) -> web.Response:
        model = {"id": self._service.model, "object": "model", "created": self._started, "owned_by": "edgellm"}
        return web.json_response({"object": "list", "data": [model]})

    async def _complete(self, http: web.Request) -> web.StreamResponse:
        fields = await read_fields(http)
        request = parse_request(chat_fields(fields) | shared_fields(fields) | {"stream": fields.get("stream")})
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": self._service.model}
        if request.stream:
            chunks = _Chunks(head, with_usage=bool(as_object(fields, "stream_options").get("include_usage")))
            try:
                return await self._service.stream(http, request, "text/event-stream", chunks.encode)
            except UnfinishedCall as cut:
                return web.Response(text=chunks.encode(cut), content_type="text/event-stream")
        try:
            answer = await self._service.answer(request)
        except UnfinishedCall as cut:
            answer = cut.answer
        extras = {"reasoning_content": answer.reasoning, "tool_calls": _calls(answer)}
        message = {"role": "assistant", "content": answer.text or (None if answer.tool_calls else "")}
        message |= {name: value for name, value in extras.items() if value}  # type: ignore[misc]
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(answer)}
        return web.json_response(head | {"object": "chat.completion", "choices": [choice], "usage": _usage(answer)})


class _Chunks:
    def __init__(self, head: Fields, with_usage: bool) -> None:
        self._head = head | {"object": "chat.completion.chunk"}
        self._with_usage = with_usage
        self._has_begun = False

    def encode(self, event: Event | RequestError) -> str:
        if isinstance(event, UnfinishedCall):  # here the length limit is a finish reason, and no error
            event = event.answer
        if isinstance(event, RequestError):
            return _event(error_body(event))
        text = "" if self._has_begun else self._delta({"role": "assistant", "content": ""})
        self._has_begun = True
        if isinstance(event, Piece):
            return text + self._delta({FIELD_OF_CHANNEL[event.channel]: event.text})
        for index, call in enumerate(_calls(event)):
            text += self._delta({"tool_calls": [call | {"index": index}]})
        text += self._delta({}, _finish_reason(event))
        if self._with_usage:
            text += _event(self._head | {"choices": [], "usage": _usage(event)})
        return text + "data: [DONE]\n\n"

    def _delta(self, delta: Fields, finish_reason: str | None = None) -> str:
        return _event(self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})


def _calls(answer: Answer) -> list[Fields]:
    """Clients expect an id to be unique through the whole conversation."""
    return [
        {
            "id": f"call_{uuid.uuid4().hex[:24]}",
            "type": "function",
            "function": {"name": call.function.name, "arguments": json.dumps(call.function.arguments)},
        }
        for call in answer.tool_calls
    ]


def _finish_reason(answer: Answer) -> str:
    return "length" if answer.finish_reason == "cancelled" else answer.finish_reason


def _usage(answer: Answer) -> Fields:
    usage = answer.usage
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        **cost_fields(answer),
    }


def _event(fields: Fields) -> str:
    return f"data: {json.dumps(fields)}\n\n"
