"""The order of steps, on a made-up clock."""

import itertools

import pytest

from edge.api.errors import RequestError
from edge.api.request import Request
from edge.scheduler.job import Job
from edge.scheduler.policy import Policy
from edge.scheduler.queue import JobQueue

STEP = 0.125


def job_of(name, priority="normal", conversation=None, arrival=0.0):
    request = Request(prompt="hi", priority=priority, conversation=conversation)
    return Job(name, request, None, deadline=float("inf"), waiting_since=arrival)


def simulate(*arrivals):
    """Each is (name, arrival, seconds of work, priority, conversation). Returns when each ends, and the switches."""
    work = {job_of(name, *rest, arrival=at): (at, seconds) for name, at, seconds, *rest in arrivals}
    policy, running, ends, switches = Policy(), None, {}, 0
    for now in itertools.takewhile(lambda _: work, itertools.count(0, STEP)):
        job = policy.choose([job for job, (at, _) in work.items() if at <= now], running, now)
        switches += running not in (None, job)
        if running := job:
            job.is_started, job.run_seconds, job.waiting_since = True, job.run_seconds + STEP, now + STEP
            if job.run_seconds >= work[job][1]:
                ends[job.id], running = now + STEP, None
                del work[job]
    return ends, switches


@pytest.mark.parametrize(
    ("story", "arrival", "command", "end"),
    [
        ("normal", 0.5, "interactive", 3.5),
        ("background", 0.5, "normal", 3.5),
        ("normal", 0.5, "normal", 5),  # once the story has run for 2 s
        ("normal", 4, "normal", 7),  # and it is not passed back at 2 s of its own
        ("interactive", 4, "normal", 11),
    ],
)
def test_a_command_during_a_story(story, arrival, command, end):
    ends, _ = simulate(("story", 0, 8, story), ("command", arrival, 3, command))
    assert ends["command"] == end and max(ends.values()) == 11


def test_short_requests_run_in_order_and_undisturbed():
    ends, switches = simulate(*((name, 0, 1.5) for name in "abcdefghijkl"))
    assert list(ends) == list("abcdefghijkl") and switches == 0


def test_long_answers_seldom_change_places():
    assert simulate(("a", 0, 60), ("b", 1, 60))[1] < 30


@pytest.mark.parametrize("flood", ["interactive", "normal"])
@pytest.mark.parametrize("priority", ["normal", "background"])
def test_nothing_starves(flood, priority):
    ends, _ = simulate(("slow", 0, 5, priority), *((f"{at}", at, 1, flood) for at in range(200)))
    assert ends["slow"] < 60 and all(ends[f"{at}"] <= at + 7 for at in range(200))


def test_a_conversation_keeps_its_order_and_lends_its_priority():
    ends, _ = simulate(("first", 0, 5, "background", "hall"), ("other", 0, 5), ("second", 1, 1, "interactive", "hall"))
    assert ends == {"first": 6, "second": 7, "other": 11}


def test_a_queue_full_of_background_work_still_takes_a_command():
    queue = JobQueue(size=1)
    for priority in ("background", "normal", "interactive"):
        queue.submit(job_of("a", priority))
        queue.submit(job_of("b", priority))
        with pytest.raises(RequestError, match="full"):
            queue.submit(job_of("c", priority))
