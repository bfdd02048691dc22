"""The real scheduler, with a meter that only the encoder moves."""

import math
from types import SimpleNamespace

from edge.scheduler.job import Job
from edge.scheduler.pacing import Pacer
from edge.scheduler.queue import JobQueue
from edge.scheduler.scheduler import Scheduler
from edge.vision.sight import Sight
from power.control.governor import Governor
from power.monitor import PowerMonitor
from power.readings import Sensors
from tests.support.meters import Counting
from tests.support.pictures import asking


def test_the_prompts_joules_include_the_encoding_once(runner_of, monkeypatch, tmp_path):
    meter, encode_step, results = Counting(), Sight.encode_step, []

    def costly_step(*arguments):
        meter.joules += (has_worked := encode_step(*arguments))
        return has_worked

    def hear(result):
        results.append(result)
        if len(results) == 2:
            queue.close()

    monkeypatch.setattr(Sight, "encode_step", costly_step)
    queue = JobQueue(2, lambda *_: None)
    for question in ("Who is it?", "Is it dark?"):
        queue.submit(Job(question, asking(question, 1), SimpleNamespace(finish=hear, fail=hear), math.inf))
    model = SimpleNamespace(runner=runner_of("qwen35"), has_pending_change=False, housekeep=lambda: None)
    sensors = Sensors(tmp_path, PowerMonitor(meter), None)
    Scheduler(queue, model, sensors, Pacer(Governor(None, lambda: None)), 60).run()
    first, second = (answer.energy for answer in results)
    assert first.joules == first.prompt_joules == meter.joules > 1 and second.joules == 0
