"""From a meter's name to the meter."""

import contextlib
from collections.abc import Callable
from functools import partial

from common.errors import UserError, nearest
from power.meters.address import MeterAddress
from power.meters.meter import Meter, MeterContext
from power.meters.onboard.hwmon import HwmonMeter
from power.meters.onboard.intel_npu import IntelNpuMeter
from power.meters.onboard.power_supply import PowerSupplyMeter
from power.meters.onboard.rapl import RaplMeter
from power.meters.plug import PlugMeter
from power.meters.serial.lines import TextLines
from power.meters.serial.port import Decoder, SerialMeter
from power.meters.serial.pzem import Pzem004t, Pzem017
from power.meters.serial.smartpower3 import SmartPower3
from power.meters.serial.um import Um

Opener = Callable[[MeterAddress, MeterContext], Meter]

# Those that see the most come first.
ON_BOARD: dict[str, Opener] = {
    "hwmon": HwmonMeter,
    "power-supply": PowerSupplyMeter,
    "rapl": RaplMeter,
    "intel-npu": IntelNpuMeter,
}
DECODERS: dict[str, type[Decoder]] = {
    "pzem004t": Pzem004t,
    "pzem017": Pzem017,
    "um": Um,
    "smartpower3": SmartPower3,
    "lines": TextLines,
}
KINDS: dict[str, Opener] = {
    **ON_BOARD,
    **{kind: partial(SerialMeter, decoder) for kind, decoder in DECODERS.items()},
    "mqtt": PlugMeter,
}


def meter_address(name: str) -> MeterAddress:
    address = MeterAddress(name)
    if address.kind not in (*KINDS, "auto", "none", "off"):
        raise UserError(
            f"unknown kind of meter {address.kind!r}{nearest(address.kind, KINDS)}; "
            f"write auto, none, or KIND:WHERE with one of {', '.join(KINDS)}"
        )
    return address


def open_meter(name: str, context: MeterContext) -> Meter | None:
    """`auto` looks on the board, and may find none. A serial meter or a plug may still be absent."""
    address = meter_address(name)
    if address.kind not in KINDS:
        return _find_on_board(context) if address.kind == "auto" else None
    meter = KINDS[address.kind](address, context)
    address.refuse_unknown_options()
    return meter


def _find_on_board(context: MeterContext) -> Meter | None:
    """The first that can be read or, failing that, one whose fault can be reported."""
    found = []
    for kind, opener in ON_BOARD.items():
        with contextlib.suppress(UserError):
            found.append(opener(MeterAddress(kind), context))
    return min(found, key=lambda meter: meter.read() is None, default=None)
