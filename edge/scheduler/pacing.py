"""Fits steps to the governor's limits, and keeps a prefill's steps short enough to be passed."""

import time

from edge.engine.engine import StepOutput
from edge.runner.run import Run
from edge.runner.runner import Runner
from power.control.governor import Governor

PAUSE_SLICE_SECONDS = 0.1
# A long step followed by a long pause would keep a watt budget only on a long average.
PACED_STEP_SECONDS, FREE_STEP_SECONDS = 0.15, 1.0


class Pacer:
    def __init__(self, governor: Governor) -> None:
        self._governor = governor
        self._prefill_rate = 0.0  # tokens a second

    def rest(self) -> bool:
        """Sleeps through a slice of the governor's pause, if one is due."""
        if pause := self._governor.pause_seconds():
            time.sleep(min(pause, PAUSE_SLICE_SECONDS))
        return bool(pause)

    def step(self, runner: Runner, run: Run) -> StepOutput:
        governor, batch = self._governor, runner.engine.executor.least_batch
        seconds = PACED_STEP_SECONDS if governor.is_limited else FREE_STEP_SECONDS
        governor.begin_step(runner.engine.use_threads(governor.threads_for_step()))
        began = time.perf_counter()
        try:
            output = runner.step(run, batch * max(1, int(self._prefill_rate * seconds / batch)))
        finally:
            governor.end_step()
        if output.evaluated >= batch:
            self._prefill_rate = output.evaluated / (time.perf_counter() - began)
        return output
