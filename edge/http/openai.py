"""OpenAI's models, chat completions and plain completions."""

import json
import time
import uuid
from datetime import UTC, datetime

from aiohttp import web

from edge.api.answer import Answer, Piece
from edge.api.errors import ContextExceeded, RequestError
from edge.api.parsing import parse_request
from edge.http.exchange import Event, Service, cost_fields, read_fields
from edge.http.fields import Fields, as_object, chat_fields, refuse, shared_fields

DONE = "data: [DONE]\n\n"
FIELD_OF_CHANNEL = {"text": "content", "reasoning": "reasoning_content"}


def error_body(error: RequestError, has_own_codes: bool = True) -> Fields:
    """Chat completions have always given our own codes, and programs may rely on them."""
    message, code = str(error), str(error.code)
    if isinstance(error, ContextExceeded):  # some clients look for this code, and some for these words
        message = f"This model's maximum context length is {error.context} tokens: {message}"
        code = code if has_own_codes else "context_length_exceeded"
    return {"error": {"message": message, "type": error.code, "code": code, "param": None}}


class OpenAi:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._started = int(time.time())

    def routes(self) -> list[web.RouteDef]:
        return [
            *(web.get("/v1/models", self._models), web.get("/v1/models/{id:.+}", self._model)),
            *(web.post("/v1/chat/completions", self._chat), web.post("/v1/completions", self._complete)),
        ]

    async def _models(self, http: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [self._entry()], "has_more": False})

    async def _model(self, http: web.Request) -> web.Response:
        """Any name means the served model, as it does in a request."""
        return web.json_response(self._entry())

    def _entry(self) -> Fields:
        """Anthropic's clients ask the same routes, so it has their fields too."""
        name, created = self._service.model, datetime.fromtimestamp(self._started, UTC).isoformat()
        entry = {"id": name, "object": "model", "created": self._started, "owned_by": "edgellm"}
        inputs = ["text", *(["image"] if self._service.manifest.vision else [])]
        limit = {"max_input_tokens": self._service.context(), "architecture": {"input_modalities": inputs}}
        return entry | {"type": "model", "display_name": name, "created_at": created} | limit

    async def _complete(self, http: web.Request) -> web.StreamResponse:
        fields = await read_fields(http)
        refuse(fields, {"echo": "leave it out"})
        prompt = fields.get("prompt")
        prompts = prompt if isinstance(prompt, list) else [prompt]
        if len(prompts) != 1 or not isinstance(prompts[0], str) or fields.get("best_of", 1) != 1:
            raise RequestError("unsupported", "send one `prompt`, as text, and leave `best_of` out")
        if fields.get("messages") or fields.get("tools"):
            raise RequestError("unsupported", "send `messages` and `tools` to /v1/chat/completions")
        question = {"prompt": prompts[0], "raw": True, "system": fields.get("system"), "stream": fields.get("stream")}
        request = parse_request(question | shared_fields(fields))
        head = self._head("cmpl") | {"object": "text_completion"}
        with_usage = as_object(fields, "stream_options").get("include_usage")

        def body(text: str, finish_reason: str | None) -> Fields:
            return head | {"choices": [{"index": 0, "text": text, "logprobs": None, "finish_reason": finish_reason}]}

        def encode(event: Event | RequestError) -> str:
            if not isinstance(event, Answer):
                return _event(body(event.text, None) if isinstance(event, Piece) else error_body(event))
            usage = _event(head | {"choices": [], "usage": _usage(event)}) if with_usage else ""
            return _event(body("", _finish_reason(event))) + usage + DONE

        if request.stream:
            return await self._service.stream(http, request, "text/event-stream", encode)
        answer = await self._service.answer(request)
        return web.json_response(body(answer.text, _finish_reason(answer)) | {"usage": _usage(answer)})

    def _head(self, id_prefix: str) -> Fields:
        return {"id": f"{id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": self._service.model}

    async def _chat(self, http: web.Request) -> web.StreamResponse:
        fields = await read_fields(http)
        request = parse_request(chat_fields(fields) | shared_fields(fields) | {"stream": fields.get("stream")})
        head = self._head("chatcmpl")
        if request.stream:
            chunks = _Chunks(head, with_usage=bool(as_object(fields, "stream_options").get("include_usage")))
            return await self._service.stream(http, request, "text/event-stream", chunks.encode, may_cut_call=True)
        answer = await self._service.answer(request, may_cut_call=True)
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
        return text + DONE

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
