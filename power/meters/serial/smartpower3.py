"""ODROID's SmartPower 3, which sends lines once a logging interval is set on it."""

import functools
import operator

from power.meters.address import MeterAddress
from power.meters.serial.framing import Lines
from power.meters.serial.port import LineSettings

LINE_BYTES, CHECKED_BYTES, FIELDS = 79, 74, 17
POWER_FIELD = {"0": 7, "1": 12, "input": 3}


class SmartPower3:
    line = LineSettings(115_200, "board")

    def __init__(self, address: MeterAddress) -> None:
        self._field = POWER_FIELD[address.choice("channel", POWER_FIELD, "0")]
        self._lines = Lines(trusts_first=True)

    def feed(self, data: bytes) -> list[float]:
        lines = filter(_is_sound, (line[-LINE_BYTES:] for line in self._lines.feed(data)))
        fields = (line.split(b",")[self._field] for line in lines)
        return [int(field) / 1000 for field in fields if field.isdigit()]


def _is_sound(line: bytes) -> bool:
    body = line[:CHECKED_BYTES]
    checks = b"%02x,%02x" % (-sum(body) % 256, functools.reduce(operator.xor, body))
    return line[CHECKED_BYTES:].lower() == checks and line.count(b",") == FIELDS - 1
