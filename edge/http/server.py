"""The HTTP server, on a thread of its own: its guards, its limits and its errors."""

import asyncio
import functools
import logging
import socket
import threading
import traceback
import weakref
from collections.abc import Callable
from dataclasses import asdict

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from common.errors import UserError
from edge.api.errors import ErrorCode, RequestError
from edge.api.pictures import BadPicture
from edge.api.telemetry import Condition, TelemetrySource
from edge.http import anthropic, metrics, ollama, openai, responses, status
from edge.http.address import Address
from edge.http.bodies import BODIES, Bodies
from edge.http.exchange import READ_SECONDS, Service
from edge.scheduler.queue import JobQueue
from edge.settings import Settings
from npu.bundle.manifest import Manifest

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 128
STOP_SECONDS = 3.0
UNHEALTHY = ("stopping", "stalled", "damaged")
ALWAYS_ANSWERED = ("/health", "/status.json", *status.FILES)
UNSUPPORTED = {
    **dict.fromkeys(("/api/embed", "/api/embeddings", "/v1/embeddings"), "embeddings"),
    **{"/v1/images/{rest:.*}": "images", "/v1/audio/{rest:.*}": "speech and audio"},
}
PREFLIGHT_SECONDS = 600  # for which a browser may keep the answer
STATUS_OF_CODE: dict[ErrorCode, int] = {
    **{"too_large": 413, "busy": 503, "expired": 503, "shutting_down": 503, "stalled": 503},
    **{"tool_call": 500, "schema": 500, "internal": 500},
}


class HttpServer:
    def __init__(self, settings: Settings, jobs: JobQueue) -> None:
        """Takes the port at once, so that a clash shows before the model loads. It listens from `start` on."""
        self._settings = settings
        self._jobs = jobs
        self._address = address = Address.from_settings(settings)
        self._socket = socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # The kernel ends a connection whose client has stopped reading, and so its answer.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * READ_SECONDS))
        try:
            self._socket.bind((address.host, address.port))
        except (OSError, UnicodeError, TypeError) as error:
            self._socket.close()
            raise UserError(f"cannot listen on {address}: {error}; choose another address with --http") from error
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="http", daemon=True)
        self._is_serving = asyncio.Event()
        self._heard: weakref.WeakSet[asyncio.BaseTransport] = weakref.WeakSet()

    def start(self, conditions: Callable[[], list[Condition]]) -> None:
        """Until `serve`, only `/health` and the status page answer, and other requests wait."""
        self._conditions, self._page = conditions, status.StatusPage(conditions, self._jobs.recent)
        self._service = service = Service(
            self._jobs, self._settings.queue_timeout, lambda: self._served(), self._context
        )
        app = web.Application(middlewares=[self._guard])
        app[BODIES] = Bodies(sees=lambda: self._served().vision is not None)
        app.on_response_prepare.append(self._allow_origin)
        for interface in (ollama.Ollama, openai.OpenAi, responses.Responses, anthropic.Anthropic):
            app.add_routes(interface(service).routes())
        app.add_routes(web.post(path, functools.partial(_unsupported, what)) for path, what in UNSUPPORTED.items())
        app.add_routes([web.get("/health", self._health), web.get("/metrics", self._scrape), *self._page.routes()])
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._listen(app), self._loop).result()

    def serve(self, served: Callable[[], Manifest], telemetry: TelemetrySource) -> None:
        self._served, self._metrics, self._page.telemetry = served, metrics.Metrics(telemetry), telemetry
        self._loop.call_soon_threadsafe(self._is_serving.set)
        log.info("serving HTTP on %s as %s", self._address, self._service.model)

    def close(self) -> None:
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def _context(self) -> int:
        telemetry = self._page.telemetry
        return (telemetry.read().context if telemetry else None) or self._served().context

    async def _listen(self, app: web.Application) -> None:
        self._runner = web.AppRunner(
            app,
            access_log=None,
            logger=_protocol_log(),
            handler_cancellation=True,
            keepalive_timeout=READ_SECONDS,
            shutdown_timeout=STOP_SECONDS,
        )
        await self._runner.setup()
        self._listener = await self._loop.create_server(self._accept, sock=self._socket, backlog=MAX_CONNECTIONS)

    async def _stop(self) -> None:
        self._listener.close()
        await self._runner.cleanup()

    def _accept(self) -> asyncio.Protocol:
        server = self._runner.server
        assert server
        if sum(each.transport is not None for each in server.connections) >= MAX_CONNECTIONS:
            log.info("HTTP 503: there are already %d connections", MAX_CONNECTIONS)
            return _TooMany()
        handler = server()
        self._loop.call_later(READ_SECONDS, self._close_if_silent, handler)
        return handler

    def _close_if_silent(self, handler: web.RequestHandler) -> None:
        if handler.transport and handler.transport not in self._heard:
            handler.transport.close()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.transport:
            self._heard.add(request.transport)
        if cause := self._address.forbids(request.headers.get("Host", ""), request.headers.get("Origin")):
            return self._turn_away(request, RequestError("invalid_request", cause), 403, "forbidden")
        if request.method == "OPTIONS" and self._address.welcomes(request.headers.get("Origin")):
            return _preflight(request)  # a browser sends no token with it
        offered = (request.headers.get("Authorization", ""), f"Bearer {request.headers.get('x-api-key', '')}")
        if request.path not in status.FILES and not any(map(self._address.accepts, offered)):
            cause = "send the http_token as a bearer token, or as x-api-key"
            response = self._turn_away(request, RequestError("invalid_request", cause), 401, "unauthorized")
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        if request.path not in ALWAYS_ANSWERED:
            await self._is_serving.wait()
        try:
            with request.app[BODIES].during(request):
                return await handler(request)
        except RequestError as raised:
            error = raised.for_a_model(request.app[BODIES].sees()) if isinstance(raised, BadPicture) else raised
            self._jobs.note_refusal(error)
            return _refusal(request, error, STATUS_OF_CODE.get(error.code, 400))
        except web.HTTPClientError as error:
            routes = "/api/chat, /v1/chat/completions, /v1/responses and /v1/messages"
            cause = f"{error.reason}: edgellm serves one model, through {routes}"
            unknown = RequestError("unsupported", cause)
            if request.method == "POST":  # browsers and clients try other routes as a matter of course
                self._jobs.note_refusal(unknown)
            return _refusal(request, unknown, error.status)

    def _turn_away(self, request: web.Request, error: RequestError, code: int, outcome: str) -> web.Response:
        if request.path not in ALWAYS_ANSWERED:  # the page itself asks without the token at first
            self._jobs.note_refusal(error, outcome)
        return _refusal(request, error, code)

    async def _allow_origin(self, http: web.Request, response: web.StreamResponse) -> None:
        if self._address.welcomes(origin := http.headers.get("Origin")):
            response.headers.update({"Access-Control-Allow-Origin": str(origin), "Vary": "Origin"})

    async def _health(self, http: web.Request) -> web.Response:
        """It is ok while requests are answered, though a fallback or the broker may need attention."""
        conditions = self._conditions()
        state = next((each.state for each in conditions if each.state in UNHEALTHY), "ok")
        state = state if self._is_serving.is_set() else "loading"
        body = {"status": state, **({"conditions": [asdict(each) for each in conditions]} if conditions else {})}
        return web.json_response(body, status=200 if state == "ok" else 503)

    async def _scrape(self, http: web.Request) -> web.Response:
        return web.Response(body=self._metrics.render(), headers={"Content-Type": metrics.CONTENT_TYPE})


class _TooMany(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        body = f'{{"error": "there are already {MAX_CONNECTIONS} connections; try again later"}}'
        head = f"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: {len(body)}"
        transport.write(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())
        transport.close()


async def _unsupported(what: str, http: web.Request) -> web.Response:
    raise RequestError("unsupported", f"{what} are not supported: edgellm only generates text; use another server")


def _preflight(http: web.Request) -> web.Response:
    headers = {
        "Access-Control-Allow-Methods": "GET, POST, DELETE",
        "Access-Control-Allow-Headers": http.headers.get("Access-Control-Request-Headers", ""),
        "Access-Control-Allow-Private-Network": "true",
        "Access-Control-Max-Age": str(PREFLIGHT_SECONDS),
    }
    return web.Response(status=204, headers=headers)


def _protocol_log() -> logging.Logger:
    """For aiohttp, whose errors quote the bytes that it could not parse: a token, or a prompt."""
    logger = log.getChild("protocol")
    logger.addFilter(_without_quotes)
    return logger


def _without_quotes(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    is_ours = error is not None and not isinstance(error, HttpProcessingError | web.RequestPayloadError)
    frames = "".join(traceback.format_tb(error.__traceback__)) if error and is_ours else ""
    record.msg = (
        f"an HTTP request failed with {type(error).__name__ if error else 'a protocol error'}\n{frames}".strip()
    )
    record.args, record.exc_info, record.exc_text = (), None, None
    return True


def _refusal(http: web.Request, error: RequestError, code: int) -> web.Response:
    """The log gets nothing that the client wrote, not even an unknown path."""
    route = resource.canonical if (resource := http.match_info.route.resource) else "an unknown route"
    if not error.is_reported:  # or else it has its line as a job's result
        log.info("HTTP %d for %s from %s: %s: %s", code, route, http.remote, error.code, error.without_words)
    if http.path.startswith("/v1/messages") or "anthropic-version" in http.headers:
        return web.json_response(anthropic.error_body(error, code), status=code)
    if http.path.startswith("/v1/"):
        return web.json_response(openai.error_body(error, not http.path.startswith("/v1/responses")), status=code)
    return web.json_response(ollama.error_body(error), status=code)
