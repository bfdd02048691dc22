"""Peacefair's PZEM-004T v3 (AC) and PZEM-003 or -017 (DC), over Modbus RTU. Only registers are read."""

import struct

from power.meters.address import MeterAddress
from power.meters.meter import Scope
from power.meters.serial.framing import Frames
from power.meters.serial.port import LineSettings

READ_INPUT_REGISTERS = 4
ANY_METER = 0xF8


class Pzem004t:
    registers, power_register, stop_bits = 10, 3, 1
    scope: Scope = "wall"

    def __init__(self, address: MeterAddress) -> None:
        unit, size = address.whole("address", 1, 1, ANY_METER), 2 * self.registers
        request = struct.pack(">BBHH", unit, READ_INPUT_REGISTERS, 0, self.registers)
        self.line = LineSettings(
            9600, self.scope, self.stop_bits, request + crc(request), size + 5, 0.5, refresh_seconds=1
        )
        senders = range(1, ANY_METER + 1) if unit == ANY_METER else [unit]
        beginnings = tuple(bytes([sender, READ_INPUT_REGISTERS, size]) for sender in senders)
        self._frames = Frames(beginnings, size + 5, lambda frame: crc(frame[:-2]) == frame[-2:])

    def feed(self, data: bytes) -> list[float]:
        words = (struct.unpack_from(">HH", frame, 3 + 2 * self.power_register) for frame in self._frames.feed(data))
        return [(low + (high << 16)) / 10 for low, high in words]


class Pzem017(Pzem004t):
    registers, power_register, stop_bits = 8, 2, 2
    scope: Scope = "board"


def crc(data: bytes) -> bytes:
    value = 0xFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ (0xA001 if value & 1 else 0)
    return value.to_bytes(2, "little")
