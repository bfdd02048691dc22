"""MQTT's packets as bytes. paho reads and writes the properties."""

import asyncio

from paho.mqtt.properties import Properties

MAX_PACKET_BYTES = 48 << 20  # the largest picture, in base64
MALFORMED, PROTOCOL_ERROR, PACKET_TOO_LARGE = 0x81, 0x82, 0x95


class Violation(Exception):
    """The connection must end, for a reason with that MQTT 5 code."""

    def __init__(self, code: int = PROTOCOL_ERROR) -> None:
        self.code = code


class Packet:
    """One that was received. Its fields are taken in their order."""

    def __init__(self, first_byte: int, body: bytes) -> None:
        self.kind, self.flags = divmod(first_byte, 16)
        self._rest = memoryview(body)

    @property
    def has_more(self) -> bool:
        return bool(self._rest)

    def take(self, count: int | None = None) -> bytes:
        count = len(self._rest) if count is None else count
        if count > len(self._rest):
            raise Violation(MALFORMED)
        taken, self._rest = self._rest[:count], self._rest[count:]
        return bytes(taken)

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def binary(self) -> bytes:
        return self.take(self.number(2))

    def text(self) -> str:
        try:
            text = self.binary().decode()
        except UnicodeDecodeError:
            raise Violation(MALFORMED) from None
        if "\0" in text:
            raise Violation(MALFORMED)
        return text

    def properties(self, is_v5: bool, kind: int | None = None) -> Properties:
        properties = no_properties(kind or self.kind)
        if is_v5 and self.has_more:
            try:
                _, length = properties.unpack(bytes(self._rest))  # type: ignore[no-untyped-call]
            except Exception as error:  # paho raises all kinds
                raise Violation(MALFORMED) from error
            self.take(length)
        return properties


async def read_packet(stream: asyncio.StreamReader) -> Packet:
    (first_byte,), length = await stream.readexactly(1), 0
    for shift in (0, 7, 14, 21):
        (digit,) = await stream.readexactly(1)
        length |= (digit & 127) << shift
        if digit < 128:
            break
    else:
        raise Violation(MALFORMED)
    if length > MAX_PACKET_BYTES:
        raise Violation(PACKET_TOO_LARGE)
    return Packet(first_byte, await stream.readexactly(length))


def frame(kind: int, *fields: bytes, flags: int = 0) -> bytes:
    head, length = [16 * kind + flags], sum(map(len, fields))
    while length > 127:
        length, digit = divmod(length, 128)
        head.append(128 + digit)
    return b"".join([bytes([*head, length]), *fields])


def text_field(text: str) -> bytes:
    return len(data := text.encode()).to_bytes(2) + data


def no_properties(kind: int) -> Properties:
    return Properties(kind)  # type: ignore[no-untyped-call]


def properties_field(kind: int, values: dict[str, object]) -> bytes:
    properties = no_properties(kind)
    for name, value in values.items():
        setattr(properties, name, value)
    return bytes(properties.pack())  # type: ignore[no-untyped-call]
