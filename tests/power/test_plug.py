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


@pytest.mark.parametrize(
    ("totals", "kwh"),
    [
        ((12.5, 12.4, 12.5), 0),
        ((0.3, 0, 0.3, 0.31), 0.01),
        ((12.5, 12.49) * 5, 0),
        ((12.5, 12.4, 12.4, 12.45, 12.5, 12.51), 0.01),
        ((12.5, 0, 0.01), 0.01),
        ((12.5, 12.4, 12.41, 12.42, 12.43, 12.44, 12.45), 0.02),  # it lost what it had not saved, and goes on
    ],
)
def test_a_total_that_dips_and_rebounds_is_booked_once(totals, kwh):
    plug = Plug()
    joules = [plug.says({"power": 5, "energy": total}, after=300).joules for total in totals]
    assert joules[-1] / 3.6e6 == pytest.approx(kwh)


@pytest.mark.parametrize(
    ("message", "path"),
    [
        ('{"ENERGY":{"Power":[6,0],"Total":1.5}}', "ENERGY.Power.0"),
        ('{"params":{"switch:1":{"apower":6}}}', "params.switch:1.apower"),
        ('{"power_l1":6}', "power_l1"),
    ],
)
def test_an_unknown_layout_gets_one_warning_with_the_remedy(caplog, message, path):
    plug = Plug()
    assert plug.says(message) is plug.says(message) is None
    assert len(caplog.records) == 1 and f"?path={path} " in caplog.text
    assert Plug(f"?path={path}").says(message).watts == 6


@pytest.mark.parametrize("message", ['{"params":{"pm1:0":{"apower":6}}}', '{"id":0,"act_power":6}'])
def test_shellys_meters(message):
    assert Plug().says(message).watts == 6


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
