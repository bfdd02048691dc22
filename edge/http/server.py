"""The HTTP server, on a thread of its own: its guards, its limits and its errors."""

import asyncio
import logging
import socket
import threading
import weakref
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from common.errors import UserError
from edge.api.errors import ErrorCode, RequestError
from edge.api.parsing import MAX_PAYLOAD_BYTES
from edge.api.telemetry import TelemetrySource
from edge.http import metrics, ollama, openai, status
from edge.http.address import Address
from edge.http.exchange import READ_SECONDS, Service
from edge.scheduler.queue import JobQueue
from edge.settings import Settings
from npu.bundle.manifest import Manifest

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 128
STOP_SECONDS = 3.0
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
        try:
            self._socket.bind((address.host, address.port))
        except (OSError, UnicodeError, TypeError) as error:
            self._socket.close()
            raise UserError(f"cannot listen on {address}: {error}; choose another address with --http") from error
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="http", daemon=True)
        self._heard: weakref.WeakSet[asyncio.BaseTransport] = weakref.WeakSet()

    def start(self, served: Callable[[], Manifest], telemetry: TelemetrySource) -> None:
        service = Service(self._jobs, self._settings.queue_timeout, served)
        self._metrics = metrics.Metrics(telemetry)
        app = web.Application(middlewares=[self._guard], client_max_size=MAX_PAYLOAD_BYTES)
        app.add_routes([*ollama.Ollama(service).routes(), *openai.OpenAi(service).routes()])
        app.add_routes([web.get("/health", self._health), web.get("/metrics", self._scrape)])
        app.add_routes(status.StatusPage(telemetry).routes())
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._listen(app), self._loop).result()
        log.info("serving HTTP on %s as %s", self._address, service.model)

    def close(self) -> None:
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    async def _listen(self, app: web.Application) -> None:
        self._runner = web.AppRunner(
            app,
            access_log=None,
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
            return _refusal(request, RequestError("invalid_request", cause), 403)
        if request.path not in status.FILES and not self._address.accepts(request.headers.get("Authorization", "")):
            response = _refusal(request, RequestError("invalid_request", "send the http_token as a bearer token"), 401)
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        try:
            return await handler(request)
        except RequestError as error:
            return _refusal(request, error, STATUS_OF_CODE.get(error.code, 400))
        except web.HTTPClientError as error:
            cause = f"{error.reason}: edgellm serves one model, through /api/chat and /v1/chat/completions"
            return _refusal(request, RequestError("unsupported", cause), error.status)

    async def _health(self, http: web.Request) -> web.Response:
        state = "stopping" if self._jobs.is_closed else "stalled" if self._jobs.is_stalled else "ok"
        return web.json_response({"status": state}, status=200 if state == "ok" else 503)

    async def _scrape(self, http: web.Request) -> web.Response:
        return web.Response(body=self._metrics.render(), headers={"Content-Type": metrics.CONTENT_TYPE})


class _TooMany(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        body = f'{{"error": "there are already {MAX_CONNECTIONS} connections; try again later"}}'
        head = f"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: {len(body)}"
        transport.write(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())
        transport.close()


def _refusal(http: web.Request, error: RequestError, code: int) -> web.Response:
    interface = openai if http.path.startswith("/v1/") else ollama
    return web.json_response(interface.error_body(error), status=code)
