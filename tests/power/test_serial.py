import math
import random
import struct
import termios
from contextlib import closing

import pytest

from power.meters.address import MeterAddress
from power.meters.meter import MeterContext
from power.meters.selection import DECODERS, open_meter
from power.meters.serial.pzem import crc
from tests.support.meters import FRAMES, REQUESTS, Clock, SerialDevice
from tests.support.mqtt import wait_for

CHECKED = [model for model in FRAMES if model != "lines"]


def decoder_of(name):
    address = MeterAddress(name.split()[0])
    return DECODERS[address.kind](address)


@pytest.mark.parametrize("model", FRAMES)
def test_through_a_port_that_comes_goes_and_falls_silent(tmp_path, model):
    (frame, watts), kind, clock = FRAMES[model], model.split()[0], Clock()
    device = SerialDevice(tmp_path / "port", lambda: b"\x00\xfe" + frame, REQUESTS.get(kind, b""))
    with closing(open_meter(f"{kind}:{device.path}", MeterContext(clock=clock))) as meter:
        assert meter.read() is None
        with device:
            assert wait_for(meter.read, "a reading").watts == pytest.approx(watts)
            flags, speed = (termios.tcgetattr(device.port)[index] for index in (2, 5))
            assert bool(flags & termios.CSTOPB) == (kind == "pzem017")
            assert speed == (termios.B9600 if kind in REQUESTS else termios.B115200)
            clock.now += 2
        wait_for(lambda: meter.read() is None, "the unplugging")
        clock.now += 100
        with device:
            assert wait_for(meter.read, "a reading").joules == pytest.approx(2 * watts)
            device.reply = bytes
            wait_for(lambda: setattr(clock, "now", clock.now + 6) or meter.read() is None, "a stale reading")


@pytest.mark.parametrize("model", FRAMES)
@pytest.mark.parametrize("seed", range(10))
def test_frames_are_found_in_any_pieces_and_noise(model, seed):
    (frame, watts), rng, decoder = FRAMES[model], random.Random(seed), decoder_of(model)
    half = len(frame) // 2
    stream = b"".join(
        rng.randbytes(rng.randrange(200)) + b"x" + frame[: rng.randrange(half)] + frame for _ in range(20)
    )
    cuts = sorted(rng.sample(range(len(stream)), 300))
    found = [each for a, b in zip([0, *cuts], [*cuts, None], strict=True) for each in decoder.feed(stream[a:b])]
    assert found == pytest.approx([watts] * 20)


@pytest.mark.parametrize("model", CHECKED)
def test_no_flipped_bit_gives_wrong_watts(model):
    """A UM's frame has no checksum over its power, so there the bound is its agreement with volts and amperes."""
    frame, watts = FRAMES[model]
    for bit in range(8 * len(frame)):
        damaged = (int.from_bytes(frame) ^ 1 << bit).to_bytes(len(frame))
        found = decoder_of(model).feed(damaged + b"\r\n" + frame)
        assert found and found == pytest.approx([watts] * len(found), rel=0.06 if "um" in model else 1e-9)


@pytest.mark.parametrize("model", FRAMES)
def test_noise_holds_no_memory(model):
    decoder, rng = decoder_of(model), random.Random(0)
    for _ in range(200):
        assert all(map(math.isfinite, decoder.feed(rng.randbytes(500).replace(b"\n", b"").replace(b"\r", b""))))
    assert len((getattr(decoder, "_frames", None) or decoder._lines)._held) <= 1025


def test_pzem_words_addresses_and_errors():
    body = struct.pack(">BBB10H", 7, 4, 20, 2300, 0, 0, 0x86A0, 1, 0, 0, 500, 100, 0)
    error = b"\x07\x84\x02" + crc(b"\x07\x84\x02")
    for address, watts in (("7", [10_000]), ("0xF8", [10_000]), ("1", [])):
        assert decoder_of(f"pzem004t?address={address}").feed(error + body + crc(body)) == watts


def test_smartpower_channels():
    channels = [decoder_of(f"smartpower3?channel={name}").feed(FRAMES["smartpower3"][0]) for name in ("input", "1")]
    assert channels == [[7.6], [0]]


@pytest.mark.parametrize(
    ("options", "line", "watts"),
    [
        ("", "4.5", [4.5]),
        *(("", line, [4.5]) for line in ("4500 mW", "power 4500 mw", "Power: 4.5 Watts", "Power: 4.5 Volts: 5")),
        ("", "V=5.0, power=4.5W, I=0.9", [4.5]),
        ("", '{"power_mW": 4500}', [4.5]),
        ("", "Power (mW): 4500", [4.5]),
        ("?label=P&unit=mW", "U:5000 P:4500", [4.5]),
        ("?column=3&unit=mw", "5.0, 900, 4500", [4.5]),
        ("?column=2", "5,0;4,5", [4.5]),
        ("?column=2", "5.0\t4.5", [4.5]),
        ("?column=2", "volts,watts", []),
        ("?column=4", "5.0,4.5", []),
        *(("", line, []) for line in ("Power: nan", "Power: ovf mW", "Power: 4,5 W", "Power: 4.5 dBm", "5.0,4.5")),
        *(("", line, []) for line in ("INA219 power monitor 2", "Power: 1e999 W", "Power: 40\xff78 mW")),
    ],
)
def test_lines(options, line, watts):
    assert decoder_of(f"lines{options}").feed(f"78.0 mW\r\n{line}\r\n".encode()) == pytest.approx(watts)
