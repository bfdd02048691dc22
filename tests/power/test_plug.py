import json
import random

import pytest

from power.meters.meter import MeterContext
from power.meters.selection import open_meter
from tests.support.meters import PLUG_MESSAGES, Clock


class Plug:
    def __init__(self, options=""):
        self.clock = Clock()
        subscribe = lambda topic, hear: setattr(self, "hear", hear)  # noqa: E731
        self.meter = open_meter(f"mqtt:shelly/status/switch:0{options}", MeterContext(None, subscribe, self.clock))

    def says(self, message, after=0):
        self.clock.now += after
        self.hear((message if isinstance(message, str) else json.dumps(message)).encode())
        return self.meter.read()


@pytest.mark.parametrize(("message", "watts"), PLUG_MESSAGES)
def test_known_plugs(message, watts):
    plug = Plug()
    assert (plug.says(message).watts, plug.meter.scope) == (watts, "wall")


def test_any_path():
    assert Plug("?path=ENERGY.Power.1&unit=mW").says({"ENERGY": {"Power": [1, 4500]}}).watts == 4.5


@pytest.mark.parametrize("message", ['{"power":null}', '{"power":true}', "NaN", "1e999", "ON", "", "[" * 9999, "[1]"])
def test_what_is_no_reading_does_not_refresh_the_last(message):
    plug = Plug("?stale=30")
    plug.says("5")
    assert plug.says(message, after=20).watts == 5
    assert plug.says(message, after=20) is None


def test_its_own_total_counts_through_a_reset_and_a_glitch():
    plug = Plug()
    plug.says({"power": 10})
    totals = (50.000, 50.001, 0, 50.002, 50.003, 0.000, 0.001)
    joules = [plug.says({"power": 3, "energy": total}, after=60).joules for total in totals]
    assert joules == pytest.approx([600, 4200, 4200, 4200, 7800, 7800, 11400])


@pytest.mark.parametrize("seed", range(5))
def test_damaged_messages_never_lower_the_total(seed):
    plug, rng, totals = Plug(), random.Random(seed), []
    for _ in range(500):
        text = list(rng.choice(PLUG_MESSAGES)[0])
        text[rng.randrange(len(text))] = rng.choice('0-9e."[]{}:,')
        if reading := plug.says("".join(text), after=1):
            totals.append(reading.joules)
    totals += [plug.says({"power": 3, "energy": total}, after=60).joules for total in (9.000, 9.001)]
    assert totals == sorted(totals) and totals[-1] - totals[-2] == pytest.approx(3600)
