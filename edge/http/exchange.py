"""One HTTP request's way through the queue, in terms that all interfaces share."""

import asyncio
import contextlib
import json
import re
import time
import uuid
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict, dataclass

from aiohttp import web

from edge.api.answer import Answer, Channel, Piece
from edge.api.errors import RequestError, UnfinishedCall
from edge.api.parsing import decode_payload
from edge.api.request import Request
from edge.http.bodies import BODIES
from edge.http.fields import Fields
from edge.scheduler.engine_calls import ConversationEnd, TokenCount
from edge.scheduler.job import Job
from edge.scheduler.queue import JobQueue
from npu.bundle.manifest import Manifest

READ_SECONDS = 30.0
KEEP_ALIVE_SECONDS = 10.0
KEEP_ALIVE = Piece("text", "")


Event = Piece | Answer


@dataclass(frozen=True)
class Service:
    jobs: JobQueue
    queue_timeout: float
    served: Callable[[], Manifest]
    context: Callable[[], int]  # in tokens, which a setting may make other than the bundle's

    @property
    def manifest(self) -> Manifest:
        return self.served()

    @property
    def capabilities(self) -> list[str]:
        """As Ollama names them."""
        return ["completion", "tools", *(["vision"] if self.manifest.vision else [])]

    @property
    def model(self) -> str:
        """The name that clients see."""
        name = re.sub(r"[^a-z0-9._-]+", "-", self.manifest.source.name.rpartition("/")[2].lower()).strip("-")
        return f"{name or 'edgellm'}:latest"

    @contextlib.asynccontextmanager
    async def ask(self, request: Request, may_cut_call: bool) -> AsyncIterator[AsyncIterator[Event]]:
        """Leaving early, as when the client hangs up, cancels the answer.

        With `may_cut_call`, a tool call that the length limit cuts short is dropped, and is no error.
        """
        responder = _Responder(may_cut_call)
        job = Job(f"http-{uuid.uuid4().hex[:12]}", request, responder, time.monotonic() + self.queue_timeout)
        self.jobs.submit(job)
        try:
            yield responder.events(job)
        finally:
            self.jobs.withdraw(job)

    async def count_tokens(self, request: Request) -> int:
        self.jobs.submit_engine_call(engine_call := TokenCount(request))
        return await asyncio.wrap_future(engine_call.result)

    async def end_conversation(self, name: str) -> bool:
        """Returns whether there was one. It ends even if the client hangs up."""
        self.jobs.submit_engine_call(engine_call := ConversationEnd(name))
        return await asyncio.shield(asyncio.wrap_future(engine_call.result))

    async def answer(self, request: Request, may_cut_call: bool = False) -> Answer:
        async with self.ask(request, may_cut_call) as events:
            (answer,) = [event async for event in events if isinstance(event, Answer)]
        return answer

    async def stream(
        self,
        http: web.Request,
        request: Request,
        content_type: str,
        encode: Callable[[Event | RequestError], str],
        may_cut_call: bool = False,
    ) -> web.StreamResponse:
        """The headers wait for the first event, so that an early error still gets its status."""
        response = web.StreamResponse(headers={"Content-Type": content_type, "Cache-Control": "no-store"})
        with contextlib.suppress(ConnectionError):
            try:
                async with self.ask(request, may_cut_call) as events:
                    async for event in events:
                        await response.prepare(http)
                        await response.write(encode(event).encode())
            except RequestError as error:
                if not response.prepared:
                    raise
                await response.write(encode(error).encode())
        return response


class _Responder:
    """The scheduler's thread calls it."""

    def __init__(self, may_cut_call: bool) -> None:
        self._may_cut_call = may_cut_call
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Event | RequestError] = asyncio.Queue()

    def stream(self, channel: Channel, text: str) -> None:
        self._put(Piece(channel, text))

    def finish(self, answer: Answer) -> None:
        self._put(answer)

    def fail(self, error: RequestError) -> None:
        self._put(error.answer if self._may_cut_call and isinstance(error, UnfinishedCall) else error)

    async def events(self, job: Job) -> AsyncIterator[Event]:
        while isinstance(event := await self._next(job), Piece):
            yield event
        if isinstance(event, RequestError):
            raise event
        yield event

    async def _next(self, job: Job) -> Event | RequestError:
        """No keep-alive comes before the job's first step, since until then a refusal needs its own status."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    return await self._queue.get()
            if job.run_seconds:
                return KEEP_ALIVE

    def _put(self, event: Event | RequestError) -> None:
        with contextlib.suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._queue.put_nowait, event)


async def read_fields(http: web.Request) -> Fields:
    """Without the nulls."""
    try:
        async with asyncio.timeout(READ_SECONDS):
            body = await http.app[BODIES].read(http)
    except (TimeoutError, web.RequestPayloadError):
        raise RequestError("invalid_request", f"the body was broken, or took over {READ_SECONDS:g} s") from None
    if not body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        raise RequestError("invalid_request", "the body is not a JSON object; send one, in UTF-8")
    return {name: value for name, value in decode_payload(body, may_hold_pictures=True).items() if value is not None}


def cost_fields(answer: Answer) -> Fields:
    """Ours, beside each interface's own. Their clients pass over them."""
    energy = answer.energy and asdict(answer.energy)
    return {
        "energy": energy,
        "estimated_joules": answer.estimated_joules,
        "weighed_tokens": answer.usage.weighed_tokens,
        "encoded_pictures": answer.usage.encoded_pictures,
    }


def events_of(answer: Answer) -> list[Event]:
    """What a stream would have carried."""
    pieces = (Piece("reasoning", answer.reasoning), Piece("text", answer.text))
    return [*(piece for piece in pieces if piece.text), answer]


def named_event(kind: str, /, **fields: object) -> str:
    """A server-sent event whose data repeats its name."""
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"
