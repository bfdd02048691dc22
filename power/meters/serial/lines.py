"""Text from a microcontroller: `Power: 4078.0 mW`, or a column of numbers."""

import re

from power.meters.address import MeterAddress
from power.meters.meter import MAX_WATTS, WATTS_PER_UNIT
from power.meters.serial.framing import Lines
from power.meters.serial.port import LineSettings

NUMBER = r"(?P<number>[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)"
SCALES = {unit.lower(): watts for unit, watts in WATTS_PER_UNIT.items()} | {"watt": 1.0, "watts": 1.0}
UNIT = f"(?ai:{'|'.join(SCALES)})"
OTHER_UNIT = r"\s+[^\W\d]+\s*(?:$|[,;])"  # a word that labels nothing
CELL = re.compile(rf'"?{NUMBER}\s*(?P<unit>{UNIT})?"?')


class TextLines:
    line = LineSettings(115_200, "board")

    def __init__(self, address: MeterAddress) -> None:
        self._unit = address.choice("unit", WATTS_PER_UNIT, "W")
        self._column = address.whole("column", 0, 1, 256)
        label = re.escape(address.text("label") or "power")
        # The unit may end the label, as in `power_mW=` or `Power (mW):`. `4,08` may be one number or two.
        self._labelled = re.compile(
            rf'(?<!\w)(?i:{label})(?:[ _]?[(\[]?(?P<named>{UNIT})[)\]]?)?"?[\s:=]+"?{NUMBER}'
            rf'(?:\s*(?P<unit>{UNIT})\b|(?!{OTHER_UNIT})(?=$|[\s;"}}]|,(?!\d)))'
        )
        self._lines = Lines()

    def feed(self, data: bytes) -> list[float]:
        found = (self._watts(line.decode(errors="replace").strip()) for line in self._lines.feed(data))
        return [watts for watts in found if watts is not None and abs(watts) <= MAX_WATTS]

    def _watts(self, line: str) -> float | None:
        line = re.sub("[\u00b5\u03bc]", "u", line)
        if self._column:
            cells = _cells(line)
            found = CELL.fullmatch(cells[self._column - 1]) if self._column <= len(cells) else None
        else:
            found = self._labelled.search(line) or CELL.fullmatch(line)
        if not found:
            return None
        unit = found["unit"] or found.groupdict().get("named") or self._unit
        return float(found["number"]) * SCALES[unit.casefold()]


def _cells(line: str) -> list[str]:
    separator = next((each for each in ";\t," if each in line), None)
    return [cell.strip().replace(",", ".") for cell in line.split(separator)]
