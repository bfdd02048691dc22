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


def booked_kwh(totals, seconds, watts=5):
    plug = Plug()
    joules = [plug.says({"power": watts, "energy": total}, after=seconds).joules for total in totals]
    assert joules == sorted(joules)
    return joules[-1] / 3.6e6


def day(scale=1.0, digits=2):
    """The totals of 5 W, every 300 s."""
    return [round(scale * (2.094 + 0.12 * index / 288), digits) for index in range(289)]


@pytest.mark.parametrize("digits", [2, 3, 5])
@pytest.mark.parametrize("unseen", [1, 1.5])
def test_a_sound_total_is_booked_with_the_load_between_reports(caplog, digits, unseen):
    assert booked_kwh(day(unseen, digits), 300) == pytest.approx(0.12 * unseen, abs=0.012)
    assert not caplog.records


@pytest.mark.parametrize(
    ("totals", "seconds"),
    [
        pytest.param([2.09, 2.17], 60, id="a jump"),
        pytest.param([2.09, 4.22], 7200, id="a jump after a silence"),
        pytest.param([2.09 + 0.01 * step for step in range(50)], 60, id="a step each minute"),
        pytest.param([12.5, 12.49] * 5, 300, id="flickering"),
        pytest.param([12.5, 0, 12.5, 12.5], 300, id="a dip to zero"),
        pytest.param(day(digits=3)[:100] + [total - 2 for total in day(digits=3)[100:]], 300, id="a reset"),
        pytest.param(day(digits=3)[:100] + [total + 9 for total in day(digits=3)[100:]], 300, id="a late jump"),
        pytest.param(day(digits=3)[:100] + day(digits=3)[100:101] * 189, 300, id="it sticks"),
        *(pytest.param(day(scale), 300, id=f"times {scale}") for scale in (10, 100, 1000)),
        pytest.param(day(0.001, 7), 300, id="a thousandth"),
        pytest.param(day(digits=0), 300, id="whole numbers"),
        pytest.param([0] * 289, 300, id="stuck at 0"),
    ],
)
def test_a_total_that_the_power_belies_gives_way_to_the_power(caplog, totals, seconds):
    assert booked_kwh(totals, seconds) == pytest.approx(5 * seconds * (len(totals) - 1) / 3.6e6, rel=0.03)
    assert len(caplog.records) == 1 and "the power is booked" in caplog.text


def test_the_power_is_booked_once_the_total_no_longer_comes():
    assert booked_kwh(day(digits=3)[:50] + [None] * 239, 300) == pytest.approx(0.12, rel=0.03)


def shelly(channel=0, **fields):
    return {"method": "NotifyStatus", "params": {f"switch:{channel}": fields}}


@pytest.mark.parametrize("tells_power", [True, False])
@pytest.mark.parametrize(("options", "channel"), [("", 0), ("?path=params.switch:1.apower", 1)])
def test_a_shelly_under_a_steady_load(caplog, tells_power, options, channel):
    plug = Plug(options)
    plug.says({"method": "NotifyStatus", "params": {"sys": {"uptime": 7}}})
    if tells_power:
        plug.says(shelly(channel, apower=5.0))
    totals = [round(100 + minute / 12, 3) for minute in range(120)]
    readings = [plug.says(shelly(channel, aenergy={"total": total}), after=60) for total in totals]
    assert [reading.watts for reading in readings[1:]] == pytest.approx([5] * 119, rel=0.01)
    assert readings[-1].joules == pytest.approx(5 * 7200, rel=0.03) and not caplog.records


@pytest.mark.parametrize("jump_at", [1, 2, 10])
def test_a_jump_is_not_booked_where_only_the_total_is_known(jump_at):
    plug = Plug()
    totals = [100 + minute / 12 + 50 * (minute >= jump_at) for minute in range(30)]
    readings = [plug.says(shelly(aenergy={"total": total}), after=60) for total in totals]
    assert readings[-1].joules == pytest.approx(5 * 60 * 28, rel=0.05)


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
    assert totals == sorted(totals) and totals[-1] > 0


def test_it_says_why_it_gives_no_reading():
    plug = Plug()
    assert plug.meter.why_silent() is None
    plug.clock.now += 720
    assert "no power has come for 12 min" in plug.meter.why_silent()
    plug.says({"load": {"powerNow": 5}})
    assert "add ?path=load.powerNow" in plug.meter.why_silent()
    assert plug.says("5") and plug.meter.why_silent() is None
