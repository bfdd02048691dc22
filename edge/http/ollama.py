"""Ollama's interface."""

import json
import time
from collections.abc import Callable
from datetime import UTC, datetime

from aiohttp import web

from edge.api.answer import Answer, Piece
from edge.api.errors import RequestError
from edge.api.parsing import parse_request
from edge.http.exchange import Event, Service, cost_fields, read_fields
from edge.http.fields import Fields, chat_fields, shared_fields, without

API_VERSION = "0.9.0"  # the release whose chat fields, `thinking` among them, we follow; clients compare it
NEVER = "2200-01-01T00:00:00Z"  # when the model is unloaded

Shape = Callable[[str, str, list[Fields]], Fields]  # from text, reasoning and calls


def error_body(error: RequestError) -> Fields:
    return {"error": str(error)}


class Ollama:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._started = _now()

    def routes(self) -> list[web.RouteDef]:
        return [
            *(web.get("/api/tags", self._tags), web.post("/api/show", self._show), web.get("/api/version", _version)),
            *(web.post("/api/chat", self._chat), web.post("/api/generate", self._generate)),
            *(web.get("/api/ps", self._running), web.post("/api/pull", self._pull)),
        ]

    async def _tags(self, http: web.Request) -> web.Response:
        return web.json_response({"models": [self._entry()]})

    async def _running(self, http: web.Request) -> web.Response:
        loaded = {"expires_at": NEVER, "size_vram": 0, "context_length": self._service.context()}
        return web.json_response({"models": [self._entry() | loaded]})

    async def _pull(self, http: web.Request) -> web.Response:
        """Clients pull a model to make sure of it. Nothing is downloaded, or any client could fill the disk."""
        fields, served = await read_fields(http), self._service.model
        name = str(fields.get("model") or fields.get("name") or "").lower().removesuffix(":latest")
        if name not in (served.removesuffix(":latest"), self._service.manifest.source.name.lower()):
            cause = f"nothing is downloaded over HTTP; use {served}, or run `edgellm serve` with the other model"
            return web.json_response({"error": cause}, status=404)
        content_type = "application/x-ndjson" if fields.get("stream", True) else "application/json"
        return web.Response(text='{"status": "success"}\n', content_type=content_type)

    def _entry(self) -> Fields:
        manifest, name = self._service.manifest, self._service.model
        size = sum(record.size for record in manifest.files.values())
        model = {"name": name, "model": name, "size": size, "digest": manifest.source.sha256}
        return model | self._description()

    async def _show(self, http: web.Request) -> web.Response:
        family = self._service.manifest.spec.architecture
        facts = {"general.architecture": family, f"{family}.context_length": self._service.context()}
        return web.json_response({"model_info": facts} | self._description())

    def _description(self) -> Fields:
        manifest, family = self._service.manifest, self._service.manifest.spec.architecture
        types = [name for name in manifest.source.tensor_types if name != "F32"] or ["F32"]
        details = {"format": "gguf", "family": family, "families": [family], "quantization_level": types[0]}
        return {"modified_at": self._started, "details": details, "capabilities": self._service.capabilities}

    async def _chat(self, http: web.Request) -> web.StreamResponse:
        def shape(text: str, reasoning: str, calls: list[Fields]) -> Fields:
            extras = {name: value for name, value in (("thinking", reasoning), ("tool_calls", calls)) if value}
            return {"message": {"role": "assistant", "content": text, **extras}}

        fields = await read_fields(http)
        if fields.get("prompt") and not fields.get("messages"):
            raise RequestError("unsupported", "this route takes `messages`; send a `prompt` to /api/generate")
        return await self._respond(http, fields, chat_fields(fields) if fields.get("messages") else None, shape)

    async def _generate(self, http: web.Request) -> web.StreamResponse:
        def shape(text: str, reasoning: str, calls: list[Fields]) -> Fields:
            return {"response": text, **({"thinking": reasoning} if reasoning else {})}

        fields = await read_fields(http)
        if fields.get("messages") or fields.get("tools"):
            raise RequestError("unsupported", "this route takes a `prompt`; send `messages` and `tools` to /api/chat")
        question = {
            "prompt": fields.get("prompt", ""),
            "system": fields.get("system") or None,
            "raw": fields.get("raw"),
        }
        is_asked = question["prompt"] or fields.get("images")
        return await self._respond(http, without(fields, ["raw"]), question if is_asked else None, shape)

    async def _respond(
        self, http: web.Request, fields: Fields, question: Fields | None, shape: Shape
    ) -> web.StreamResponse:
        started = time.perf_counter()

        def body(event: Event, with_text: bool = False) -> Fields:
            if isinstance(event, Piece):
                said = shape(event.text, "", []) if event.channel == "text" else shape("", event.text, [])
                return self._head() | said | {"done": False}
            calls = [{"function": call.function.model_dump()} for call in event.tool_calls]
            said = shape(event.text, event.reasoning, calls) if with_text else shape("", "", calls)
            return self._head() | said | _ending(event, time.perf_counter() - started)

        def line(event: Event | RequestError) -> str:
            return json.dumps(error_body(event) if isinstance(event, RequestError) else body(event)) + "\n"

        if question is None:  # Ollama's way to load a model
            return web.json_response(self._head() | shape("", "", []) | {"done": True, "done_reason": "load"})
        request = parse_request(question | shared_fields(fields) | {"stream": fields.get("stream", True)})
        if request.stream:
            return await self._service.stream(http, request, "application/x-ndjson", line)
        return web.json_response(body(await self._service.answer(request), with_text=True))

    def _head(self) -> Fields:
        return {"model": self._service.model, "created_at": _now()}


def _ending(answer: Answer, seconds: float) -> Fields:
    return {
        "done": True,
        "done_reason": "stop" if answer.finish_reason == "tool_calls" else answer.finish_reason,
        "total_duration": int(seconds * 1e9),
        "load_duration": 0,
        "prompt_eval_count": answer.usage.prompt_tokens,
        "prompt_eval_duration": int(answer.timing.prompt_s * 1e9),
        "eval_count": answer.usage.completion_tokens,
        "eval_duration": int(answer.timing.decode_s * 1e9),
        **cost_fields(answer),
    }


async def _version(http: web.Request) -> web.Response:
    return web.json_response({"version": API_VERSION})


def _now() -> str:
    return datetime.now(UTC).isoformat()
