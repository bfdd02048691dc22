"""Stand-ins for meters: their documented frames, a device on a pseudo-terminal, and a board that is only arithmetic."""

import functools
import operator
import os
import pty
import select
import struct
import threading
import time
import tty
from pathlib import Path

from power.meters.meter import Meter, Reading

UM34C_CHECKED = "1 3 7 9 15 17 19 23 31 39 41 45 49 53 55 57 59 63 67 69 73 79 83 89 97 99 109 111 113 119 121 127"


def um_frame(model, voltage, current, milliwatts):
    frame = struct.pack(">HHHI", model, voltage, current, milliwatts) + bytes(range(118))
    check = functools.reduce(operator.xor, (frame[int(index)] for index in UM34C_CHECKED.split()))
    return frame + (bytes([0x68, check]) if model == 0x0D4C else b"\xff\xf1")


FRAMES = {  # by kind and model: the bytes, and their watts
    "pzem004t": (bytes.fromhex("01 04 14 08D1 006C 0000 00F4 0000 0026 0000 01F4 0064 0000 5134"), 24.4),
    "pzem017": (bytes.fromhex("01 04 10 0540 000A 000D 0000 0002 0000 0000 0000 D629"), 1.3),
    "um 24C": (um_frame(0x0963, 510, 1200, 6120), 6.12),
    "um 25C": (um_frame(0x09C9, 5100, 12000, 6120), 6.12),
    "um 34C": (um_frame(0x0D4C, 510, 1200, 6120), 6.12),
    "smartpower3": (b"0000012345,19000,0400,07600,0,05100,1200,06120,1,00,00000,0000,00000,0,00,1f,13\r\n", 6.12),
    "lines": (b"\r\nBus Voltage:   5.02 V\r\nCurrent:       812.3 mA\r\nPower:         4078.0 mW\r\n", 4.078),
}
REQUESTS = {
    "pzem004t": bytes.fromhex("01 04 00 00 00 0A 70 0D"),
    "pzem017": bytes.fromhex("01 04 00 00 00 08 F1 CC"),
    "um": b"\xf0",
}
PLUG_MESSAGES = [
    ('{"Time":"2026-01-01T10:00:00","ENERGY":{"Total":3.185,"Power":7,"Voltage":231}}', 7),
    ('{"StatusSNS":{"ENERGY":{"Total":3.185,"Power":7.5}}}', 7.5),
    ('{"id":0,"output":true,"apower":6.2,"aenergy":{"total":1204.5}}', 6.2),
    ('{"method":"NotifyStatus","params":{"ts":1.5,"switch:0":{"id":0,"apower":6.3}}}', 6.3),
    ('{"energy":0.42,"power":"5.5","state":"ON"}', 5.5),
    ("\ufeff4.25\r\n", 4.25),
]


class SerialDevice:
    """Plugged in at `path` for the length of a block. It sends `reply()` on each request, or all the time."""

    def __init__(self, path, reply, request=b""):
        self.path, self.reply, self._request = path, reply, request

    def __enter__(self):
        self._master, self.port = pty.openpty()
        tty.setraw(self.port)
        os.set_blocking(self._master, False)
        self.path.symlink_to(os.ttyname(self.port))
        self._unplugged = threading.Event()
        self._thread = threading.Thread(target=self._talk, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._unplugged.set()
        self._thread.join()
        self.path.unlink()
        os.close(self._master)
        os.close(self.port)

    def _talk(self):
        heard = b""
        while not self._unplugged.is_set():
            if select.select([self._master], [], [], 0.05)[0]:
                heard += os.read(self._master, 99)
            if heard.endswith(self._request):
                heard, data = b"", self.reply()
                for piece in (data[:3], data[3:-4], data[-4:]):
                    if select.select([], [self._master], [], 0)[1]:
                        os.write(self._master, piece)
                    time.sleep(0.002)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Counting(Meter):
    source, scope, joules, is_there = "made-up", "board", 0.0, True

    def read(self):
        return Reading(self.joules) if self.is_there else None


def cpu_seconds(pid):
    return sum(int((task / "schedstat").read_text().split()[0]) for task in Path(f"/proc/{pid}/task").iterdir()) / 1e9


class CpuMeter:
    """A RAPL counter in a made-up tree, which follows a process's real use of the CPU."""

    IDLE_WATTS, CORE_WATTS = 2.0, 4.0

    def __init__(self, root):
        self.pid, self.log, self.is_there = None, [], True
        self._zone = root / "sys/class/powercap/intel-rapl:0"
        self._zone.mkdir(parents=True)
        (self._zone / "name").write_text("package-0")
        (self._zone / "energy_uj").write_text("0")
        self._done, self._thread = threading.Event(), threading.Thread(target=self._count, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _count(self):
        started, used, last = time.monotonic(), 0.0, {}
        while not self._done.wait(0.02):
            try:
                pid, now = self.pid, cpu_seconds(self.pid)
                used, last = used + max(0.0, now - last.get(pid, now)), {pid: now}
            except (OSError, IndexError):
                pass
            moment = time.monotonic()
            self.log.append((moment, joules := self.IDLE_WATTS * (moment - started) + self.CORE_WATTS * used))
            (self._zone / "partial").write_text(str(int(1e6 * joules)) if self.is_there else "")
            (self._zone / "partial").replace(self._zone / "energy_uj")
