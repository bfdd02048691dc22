"""The last requests and what became of them, for the status page and the telemetry. They are kept in memory only."""

import itertools
import json
import threading
import time
from dataclasses import replace

from edge.api.answer import Answer
from edge.api.errors import RequestError, UnfinishedCall
from edge.api.request import Request
from edge.api.telemetry import Result, Words
from edge.api.trace import MOST_TRACED
from edge.scheduler.job import Job

RECENT_REQUESTS = 20
MAX_SHOWN_CHARACTERS = 2000


class RecentRequests:
    """The words stand apart from the results, so that whatever passes on a result cannot pass them on."""

    def __init__(self) -> None:
        self._entries: list[tuple[Result, Words | None]] = []  # the oldest first
        self._unreported: set[int] = set()
        self._keeps_words = False
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    @property
    def keeps_words(self) -> bool:
        return self._keeps_words

    def keep_words(self, is_on: bool) -> None:
        """Turning it off forgets those that were kept."""
        with self._lock:
            self._keeps_words = is_on
            self._entries = [(result, words if is_on else None) for result, words in self._entries]

    def forget_words(self, conversation: str) -> None:
        with self._lock:
            self._entries = [
                (result, None if words and words.conversation == conversation else words)
                for result, words in self._entries
            ]

    def note(self, job: Job, ending: Answer | RequestError | None) -> None:
        """None for a job whose client left while it waited."""
        now = time.monotonic()
        result = Result(now, "left", waited_s=round(job.waited_s, 3), total_s=round(now - job.arrived_at, 3))
        if isinstance(ending, RequestError):
            result = replace(result, outcome=ending.code, error=ending.without_words)
        if isinstance(answer := ending.answer if isinstance(ending, UnfinishedCall) else ending, Answer):
            result = _with_answer(result, answer)
        with self._lock:
            self._add(result, _words(job.request, ending) if self._keeps_words else None)

    def note_refusal(self, error: RequestError, outcome: str | None = None) -> None:
        """Equal refusals share a row, so that a client that keeps knocking does not push the others out."""
        result = Result(time.monotonic(), outcome or error.code, error=error.without_words)
        with self._lock:
            for at, (earlier, _) in enumerate(self._entries):
                if (earlier.outcome, earlier.error, earlier.total_s) == (result.outcome, result.error, None):
                    result = replace(result, number=earlier.number, count=earlier.count + 1)
                    del self._entries[at]
                    break
            self._add(result, Words(error=_cut(str(error))) if self._keeps_words else None)

    def with_words(self) -> list[tuple[Result, Words | None]]:
        with self._lock:
            return list(self._entries)

    def take_unreported(self) -> tuple[Result, ...]:
        with self._lock:
            numbers, self._unreported = self._unreported, set()
            return tuple(result for result, _ in self._entries if result.number in numbers)

    def _add(self, result: Result, words: Words | None) -> None:
        result = replace(result, number=result.number or next(self._numbers))
        self._entries = [*self._entries, (result, words)][-RECENT_REQUESTS:]
        self._unreported = (self._unreported | {result.number}) & {each.number for each, _ in self._entries}


def _with_answer(result: Result, answer: Answer) -> Result:
    return replace(
        result,
        outcome=result.outcome if result.error else answer.finish_reason,
        usage=answer.usage,
        timing=answer.timing,
        joules=answer.energy.joules if answer.energy else None,
        estimated_joules=answer.estimated_joules,
        trace=answer.trace,
    )


def _words(request: Request, ending: Answer | RequestError | None) -> Words:
    latest = request.messages[::-1]
    said = request.prompt or next((message.content for message in latest if message.role == "user"), "")
    results = [message.content for message in itertools.takewhile(lambda each: each.role == "tool", latest)][::-1]
    words = Words(_cut(said), tuple(map(_cut, results[:MOST_TRACED])), conversation=request.conversation)
    if not isinstance(ending, Answer):
        return replace(words, error=_cut(str(ending or "")))
    functions = (call.function for call in ending.tool_calls[:MOST_TRACED])
    calls = (f"{each.name} {json.dumps(each.arguments, ensure_ascii=False)}" for each in functions)
    return replace(words, answer=_cut(ending.text), calls=tuple(map(_cut, calls)))


def _cut(text: str) -> str:
    return text if len(text) <= MAX_SHOWN_CHARACTERS else f"{text[:MAX_SHOWN_CHARACTERS]}…"
