"""RDTech's UM24C, UM25C and UM34C, over Bluetooth serial."""

import functools
import operator
import struct

from power.meters.address import MeterAddress
from power.meters.serial.framing import Frames
from power.meters.serial.port import LineSettings

FRAME_BYTES = 130
UM24C, UM25C, UM34C = b"\x09\x63", b"\x09\xc9", b"\x0d\x4c"
WATTS_PER_PRODUCT = {UM24C: 1e-5, UM25C: 1e-7, UM34C: 1e-5}  # of the voltage and the current, in the model's units
CHECKED_BYTES = (
    1, 3, 7, 9, 15, 17, 19, 23, 31, 39, 41, 45, 49, 53, 55, 57, 59, 63, 67, 69, 73, 79, 83, 89, 97, 99, 109, 111, 113,
    119, 121, 127,
)  # fmt: skip
AGREEMENT_WATTS, AGREEMENT_SHARE = 0.05, 0.05


class Um:
    line = LineSettings(9600, "board", request=b"\xf0", reply_bytes=FRAME_BYTES, poll_seconds=0.35, refresh_seconds=0.5)

    def __init__(self, address: MeterAddress) -> None:
        self._frames = Frames(tuple(WATTS_PER_PRODUCT), FRAME_BYTES, _is_sound)

    def feed(self, data: bytes) -> list[float]:
        return [int.from_bytes(frame[6:10]) / 1000 for frame in self._frames.feed(data)]


def _is_sound(frame: bytes) -> bool:
    """No model's check covers every byte of the power, so that must also agree with the voltage and the current."""
    model, voltage, current, milliwatts = struct.unpack_from(">2sHHI", frame)
    if model == UM34C:
        is_whole = frame[-1] == functools.reduce(operator.xor, (frame[index] for index in CHECKED_BYTES))
    else:
        is_whole = frame.endswith(b"\xff\xf1")
    watts: float = voltage * current * WATTS_PER_PRODUCT[model]
    return is_whole and bool(abs(milliwatts / 1000 - watts) <= AGREEMENT_WATTS + AGREEMENT_SHARE * watts)
