"""The status page. Its files hold no data, so only `/status.json` and the prompt box need the token."""

import time
from collections.abc import Callable
from dataclasses import asdict
from importlib import resources

from aiohttp import web

from edge.api.telemetry import Condition, Result, TelemetrySource, Words
from edge.api.trace import ASKED, DECLINED, REASONS
from edge.http.bodies import BODIES
from edge.scheduler.recent import RecentRequests

FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("page", "charts", "requests", "text")},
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
    def __init__(self, conditions: Callable[[], list[Condition]], recent: RecentRequests) -> None:
        self.telemetry: TelemetrySource | None = None  # until the first model is loaded
        self._conditions = conditions
        self._recent = recent
        self._started = time.monotonic()

    def routes(self) -> list[web.RouteDef]:
        return [*(web.get(path, _file) for path in FILES), web.get("/status.json", self._status)]

    async def _status(self, http: web.Request) -> web.Response:
        source = self.telemetry
        body = {
            "conditions": [asdict(condition) for condition in self._conditions()],
            "telemetry": source and source.read().model_dump(),
            "time": time.monotonic(),
            "history": [asdict(point) for point in source.history.copy()] if source else [],
            "requests": [_row(*entry) for entry in self._recent.with_words()],
            "started": self._started,
            "sees": source is not None and http.app[BODIES].sees(),
            "shows_words": self._recent.keeps_words,
        }
        return web.json_response(body, headers=HEADERS)


def _row(result: Result, words: Words | None) -> dict[str, object]:
    reason = (result.trace and result.trace.reason) or ""
    verdict = "asked" if reason in ASKED else "declined" if reason in DECLINED else None
    return asdict(result) | {"verdict": verdict, "why": REASONS.get(reason), "words": words and asdict(words)}


async def _file(http: web.Request) -> web.Response:
    if http.path == "/" and "text/html" not in http.headers.get("Accept", "").lower():
        return web.Response(text=OLLAMAS_ROOT, headers=HEADERS)
    name, content_type = FILES[http.path]
    text = (resources.files("edge.http") / "page" / name).read_text("utf-8")
    return web.Response(text=text, content_type=content_type, headers=HEADERS)
