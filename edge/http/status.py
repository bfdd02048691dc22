"""The status page. Its files hold no data, so only `/status.json` and the prompt box need the token."""

import time
from collections.abc import Callable
from dataclasses import asdict
from importlib import resources

from aiohttp import web

from edge.api.telemetry import Condition, TelemetrySource

FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/charts.js": ("charts.js", "text/javascript"),
}
OLLAMAS_ROOT = "Ollama is running"  # some of its clients compare this before they connect
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class StatusPage:
    def __init__(self, conditions: Callable[[], list[Condition]]) -> None:
        self.telemetry: TelemetrySource | None = None  # until the first model is loaded
        self._conditions = conditions

    def routes(self) -> list[web.RouteDef]:
        return [*(web.get(path, _file) for path in FILES), web.get("/status.json", self._status)]

    async def _status(self, http: web.Request) -> web.Response:
        source = self.telemetry
        body = {
            "conditions": [asdict(condition) for condition in self._conditions()],
            "telemetry": source and source.read().model_dump(),
            "time": time.monotonic(),
            "history": [asdict(point) for point in source.history.copy()] if source else [],
            "requests": [asdict(result) for result in source.results.copy()] if source else [],
        }
        return web.json_response(body, headers=HEADERS)


async def _file(http: web.Request) -> web.Response:
    if http.path == "/" and "text/html" not in http.headers.get("Accept", "").lower():
        return web.Response(text=OLLAMAS_ROOT, headers=HEADERS)
    name, content_type = FILES[http.path]
    text = (resources.files("edge.http") / "page" / name).read_text("utf-8")
    return web.Response(text=text, content_type=content_type, headers=HEADERS)
