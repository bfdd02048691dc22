"""On a board that is only arithmetic, so that minutes take no time. `benchmarks/budget.py` uses the real daemon."""

import random
from collections import deque

import numpy as np
import pytest

from power.control.governor import Governor, Throttle
from power.meters.gauge import Gauge
from power.monitor import PowerMonitor
from tests.support.meters import Clock, Counting

TICK, IDLE_WATTS, THREADS = 0.01, 2.5, 4


class Board:
    """Its first core costs more than the others, and its chip warms in seconds above a heat sink that takes minutes."""

    def __init__(self, period=None, lag=0.0, step=0.08, **limits):
        self.clock, self.meter, self.rng = Clock(), Counting(), random.Random(0)
        self.watts, self.work, self.celsius, self.used = [], [], [], set()
        self._gauge, self._period, self._step = Gauge(self.clock, 5 + 3 * (period or 0)), period, step
        self._delayed = deque([IDLE_WATTS] * round(lag / TICK + 1))
        if period:
            self.meter.read = lambda: self._gauge.read() if self.meter.is_there else None
        self._sink, self._chip = 40.0, 0.0
        self.monitor = PowerMonitor(self.meter, self.clock)
        self.governor = Governor(self.monitor, lambda: round(self._sink + self._chip), self.clock)
        self.governor.set_limits(Throttle(THREADS, **limits))
        self.rest(12 + 2 * (period or 0))

    @staticmethod
    def cost(threads):
        return threads and 1 + 1.5 * threads

    def rest(self, seconds):
        for _ in range(round(seconds / TICK)):
            self._tick(0)

    def answer(self, seconds):
        start = len(self.watts)
        self.monitor.begin_work()
        while (len(self.watts) - start) * TICK < seconds:
            while self.governor.pause_seconds():
                self._tick(0)
            self.governor.begin_step(threads := self.governor.threads_for_step())
            self.used.add(threads)
            for _ in range(max(1, round(self._step * self.rng.uniform(0.7, 1.3) / TICK))):
                self._tick(threads)
            self.governor.end_step()
        self.monitor.end_work()
        return np.mean(self.work[start:])

    def worst_ten_seconds(self):
        return np.convolve(self.watts, np.full(1000, 1e-3), "valid").max()

    def _tick(self, threads):
        self.watts.append(watts := IDLE_WATTS + self.cost(threads))
        self.work.append(threads)
        self.clock.now += TICK
        self._delayed.append(watts)
        self.meter.joules += self._delayed.popleft() * TICK
        self._chip += TICK * (2 * watts - self._chip) / 2
        self._sink += TICK * (25 + 6 * watts - self._sink) / 90
        self.celsius.append(self._sink + self._chip)
        if self._period and len(self.watts) % round(self._period / TICK) == 0:
            end = len(self.watts) - len(self._delayed) + 1
            self._gauge.report(np.mean(self.watts[max(0, end - round(min(self._period, 1) / TICK)) : max(1, end)]))
        if len(self.watts) % 5 == 0:
            self.monitor.sample()
        if len(self.watts) % 25 == 0:
            self.governor.adjust()


def allowed_speed(max_watts):
    """In cores, with the fewest threads that can use the whole budget."""
    threads = next(n for n in range(1, THREADS + 1) if IDLE_WATTS + Board.cost(n) >= max_watts)
    return threads * (max_watts - IDLE_WATTS) / Board.cost(threads)


@pytest.mark.parametrize("max_watts", [3.2, 4, 5.5, 7, 9])
@pytest.mark.parametrize(("period", "lag"), [(None, 0), (0.1, 0.1), (1, 0.5)])
def test_the_budget_holds_from_the_first_step(max_watts, period, lag):
    board = Board(period, lag, max_watts=max_watts)
    board.answer(20)
    board.rest(30)
    speed = board.answer(40)
    assert board.worst_ten_seconds() <= 1.05 * max_watts
    assert speed >= 0.85 * allowed_speed(max_watts) and board.governor.state == "watts"


def test_between_two_numbers_of_threads_it_alternates_and_does_not_pause():
    board = Board(max_watts=7)
    board.answer(30)
    assert set(board.work[-1000:]) == {2, 3}


def test_short_answers_in_a_row_keep_it_too():
    board = Board(max_watts=4)
    for _ in range(100):
        board.answer(0.2)
    assert board.worst_ten_seconds() <= 4.2


def test_a_plug_that_reports_seldom_holds_it_in_the_end():
    board = Board(10, max_watts=5)
    board.answer(300)
    assert np.mean(board.watts[-12_000:]) == pytest.approx(5, rel=0.05)


def test_a_plug_that_reports_every_five_minutes_stalls_no_answer():
    board = Board(300, max_watts=5)
    assert [board.answer(seconds) for seconds in (3, 400, 3)] == [THREADS] * 3
    assert board.governor.state == "meter_slow"


def test_a_generous_budget_costs_nothing_once_it_is_known():
    board = Board(max_watts=12)
    board.answer(8)
    assert (board.answer(10), board.governor.state) == (THREADS, "free")


def test_a_budget_below_idle_is_reported_and_work_goes_on(caplog):
    board = Board(max_watts=2)
    assert 0.03 < board.answer(30) < 0.07 and board.used == {1}
    assert board.governor.state == "budget_too_low" and caplog.text.count("not above the idle power") == 1


def test_a_lost_meter_keeps_the_last_safe_pace():
    board = Board(max_watts=6)
    board.answer(20)
    before, board.meter.is_there = board.answer(10), False
    assert 0.9 * before < board.answer(60) and board.worst_ten_seconds() <= 6.3
    assert board.governor.state == "meter_lost"


@pytest.mark.parametrize("max_celsius", [60, 80])
def test_the_temperature_holds(max_celsius):
    board = Board(max_celsius=max_celsius)
    board.answer(400)
    assert max(board.celsius) <= max_celsius and np.mean(board.celsius[-5000:]) > max_celsius - 4
    assert board.governor.state == "celsius"
