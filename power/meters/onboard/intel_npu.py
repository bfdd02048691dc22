"""The energy counter of Intel's NPU, in the platform's telemetry (PMT)."""

from boards import sysfs
from power.meters.address import MeterAddress
from power.meters.counter import Counter
from power.meters.meter import Meter, MeterContext, Reading, why_unreadable

OFFSET_OF_GUID = {
    "0x3086000": 0x670,  # Panther Lake
    "0x3072005": 0x5D0,  # Lunar Lake
    **dict.fromkeys(("0x130670b2", "0x1306a0b2", "0x1306a0b3", "0x1306a0b4"), 0x628),  # Meteor and Arrow Lake
}
COUNTS_PER_JOULE = 16384
MOST_WATTS, SLACK_JOULES = 100, 10


class IntelNpuMeter(Meter):
    source = "intel-npu"

    def __init__(self, address: MeterAddress, context: MeterContext) -> None:
        self.scope = address.scope("npu")
        self._counter = Counter(context.clock, MOST_WATTS, SLACK_JOULES)
        for folder in sorted(context.root.glob("sys/class/intel_pmt/telem*")):
            offset = OFFSET_OF_GUID.get((sysfs.read_text(folder / "guid") or "").lower())
            if offset and address.where in ("", folder.name):
                self._path, self._offset = folder / "telem", offset
                return
        raise address.fault("there is no known NPU in /sys/class/intel_pmt; load pmt_telemetry")

    def read(self) -> Reading | None:
        try:
            with self._path.open("rb", buffering=0) as file:
                file.seek(self._offset)
                data = file.read(8)  # the driver copies whole 64-bit words
        except OSError:
            return None
        count = int.from_bytes(data[:4], "little") / COUNTS_PER_JOULE
        is_sound = len(data) >= 4 and self._counter.follow(count, 2**32 / COUNTS_PER_JOULE)
        return Reading(self._counter.joules) if is_sound else None

    def why_silent(self) -> str | None:
        return why_unreadable([self._path])
