import math

import pytest

from power.energy import EnergyMeasurement
from power.meters.gauge import Gauge
from power.meters.meter import Meter
from power.monitor import PowerMonitor
from power.recorder import WORKING_SECONDS
from tests.support.meters import Clock, Counting


class Wired(Meter):
    """A gauge that looks at a waveform every `period` seconds."""

    source, scope = "made-up", "board"

    def __init__(self, period):
        self.clock, self._period, self._due = Clock(), period, 0.0123
        self._gauge = Gauge(self.clock, 3 * period + 1)
        self.read = self._gauge.read
        self.monitor = PowerMonitor(self, self.clock)

    def play(self, seconds, waveform):
        for step in range(round(1000 * seconds)):
            self.clock.now += 0.001
            if self.clock.now >= self._due:
                self._gauge.report(waveform(step / 1000))
                self._due += self._period
            if step % round(1000 * WORKING_SECONDS) == 0:
                self.monitor.sample()

    def answer(self, prompt_seconds, decode_seconds):
        self.play(30, lambda t: 2)
        measurement = EnergyMeasurement(self.monitor)
        self.play(prompt_seconds, lambda t: 9 + 2 * math.sin(2 * math.pi * t))
        measurement.end_prefill()
        self.play(decode_seconds, lambda t: 7 if t % 0.37 < 0.185 else 4)
        return measurement.close()


def test_a_known_waveform_is_within_two_percent():
    energy = Wired(WORKING_SECONDS).answer(4, 7.4)
    assert (energy.joules, energy.prompt_joules, energy.decode_joules) == pytest.approx((76.7, 36, 40.7), rel=0.02)
    above = energy.above_idle_joules, energy.prompt_above_idle_joules, energy.decode_above_idle_joules
    assert above == pytest.approx((53.9, 28, 25.9), rel=0.02)


def test_what_is_drawn_during_a_pause_is_not_counted():
    meter = Wired(WORKING_SECONDS)
    meter.play(30, lambda t: 2)
    measurement = EnergyMeasurement(meter.monitor)
    for end_phase, watts in ((lambda: None, 9), (measurement.end_prefill, 5), (lambda: None, 5)):
        measurement.resume()
        end_phase()
        meter.play(4, lambda t: watts)  # noqa: B023
        measurement.pause()
        meter.play(3, lambda t: 12)
    energy = measurement.close()
    assert (energy.joules, energy.prompt_joules, energy.decode_above_idle_joules) == pytest.approx(
        (76, 36, 24), rel=0.03
    )


def test_a_slow_meter_tells_only_what_it_can():
    assert Wired(1).answer(2, 3) is None
    energy = Wired(1).answer(2, 60)
    assert energy.prompt_joules is energy.prompt_above_idle_joules is None
    assert energy.joules == pytest.approx(348, rel=0.02) and energy.decode_joules


def test_a_gap_or_a_stale_reading_is_unknown():
    clock, meter = Clock(), Counting()
    monitor = PowerMonitor(meter, clock)
    measurement = EnergyMeasurement(monitor)
    meter.is_there = False
    monitor.sample()
    assert monitor.power() is None
    meter.is_there = True
    assert measurement.close() is None
    measurement, clock.now, meter.joules = EnergyMeasurement(monitor), 1, 3
    energy = measurement.close()
    assert (energy.joules, energy.above_idle_joules, monitor.power().watts) == (3, None, 3)
    clock.now += 10
    assert monitor.power() is None
