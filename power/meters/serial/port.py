"""Keeps talking to a serial meter, through noise and unplugging."""

import errno
import logging
import os
import statistics
import termios
import threading
from dataclasses import dataclass
from typing import Protocol

import serial

from power.meters.address import MeterAddress
from power.meters.gauge import Gauge
from power.meters.meter import Meter, MeterContext, Reading, Scope

log = logging.getLogger(__name__)
REPLY_SECONDS = 1.0
RETRY_SECONDS = 1.0
REMEDIES: dict[int | None, str] = {
    errno.ENOENT: "plug it in, or look for its name in /dev/serial/by-id",
    errno.EACCES: "add the user to the group dialout",
    errno.EAGAIN: "stop the other program that has it open",
}


@dataclass(frozen=True)
class LineSettings:
    baud: int
    scope: Scope
    stop_bits: int = 1
    request: bytes = b""  # empty for a meter that sends unasked
    reply_bytes: int = 1
    poll_seconds: float = 0.1
    refresh_seconds: float = 0


class Decoder(Protocol):
    line: LineSettings

    def __init__(self, address: MeterAddress) -> None: ...

    def feed(self, data: bytes) -> list[float]:
        """The watts of each sound frame that these bytes complete."""


class SerialMeter(Meter):
    def __init__(self, decoder: type[Decoder], address: MeterAddress, context: MeterContext) -> None:
        if not address.where.startswith("/") or "\0" in address.where:
            raise address.fault(f"name its port, as in {address.kind}:/dev/serial/by-id/NAME")
        self._decoder, self._address, self._line = decoder, address, decoder(address).line
        self.source, self.scope = address.kind, address.scope(self._line.scope)
        self._baud = address.whole("baud", self._line.baud, 50, 4_000_000)
        self._clock, self._stale_seconds = context.clock, address.whole("stale", 5, 1, 86_400)
        self._gauge = Gauge(context.clock, self._stale_seconds, self._line.refresh_seconds)
        self._heard_at = context.clock()  # the last sound frame, or the opening of the port
        address.refuse_unknown_options()
        self._closing = threading.Event()
        self._complaint = self._logged = ""
        self._thread = threading.Thread(target=self._keep_talking, name="meter", daemon=True)
        self._thread.start()

    def read(self) -> Reading | None:
        return self._gauge.read()

    def why_silent(self) -> str | None:
        is_overdue = self._clock() - self._heard_at > self._stale_seconds
        silence = f"{self._address.where} sends nothing that can be read; check the wiring, the kind and `baud`"
        return self._complaint or (silence if is_overdue else None)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(2 * REPLY_SECONDS)

    def _keep_talking(self) -> None:
        while not self._closing.is_set():
            try:
                with serial.Serial(
                    self._address.where,
                    self._baud,
                    stopbits=self._line.stop_bits,
                    timeout=REPLY_SECONDS,
                    write_timeout=REPLY_SECONDS,
                    exclusive=True,  # two readers would each get half of every frame
                ) as port:
                    self._talk(port)
            except (OSError, ValueError, termios.error) as error:
                self._gauge.report(None)
                if (complaint := _complaint(self._address.where, error)) != self._logged:
                    log.warning("meter %s: %s (still trying)", self._address, complaint)
                self._complaint = self._logged = complaint
                self._closing.wait(RETRY_SECONDS)

    def _talk(self, port: serial.Serial) -> None:
        decoder, line = self._decoder(self._address), self._line
        self._complaint, self._heard_at = "", self._clock()
        while True:
            if line.request:
                port.write(line.request)
            if watts := decoder.feed(port.read(line.reply_bytes) + port.read(port.in_waiting)):
                self._gauge.report(statistics.fmean(watts))
                self._logged, self._heard_at = "", self._clock()
            if self._closing.wait(line.poll_seconds):
                return


def _complaint(port: str, error: Exception) -> str:
    number = error.errno if isinstance(error, OSError) else None
    return f"cannot use {port} ({os.strerror(number) if number else error}); {REMEDIES.get(number, 'check its cable')}"
