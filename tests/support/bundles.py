import json

from npu.bundle.manifest import FileRecord
from tests.support.models import TOKENS

# What stands for each target's NPU here: the vendor's own plugin and simulator.
NPU_DEVICES = {"intel-npu": "npuw-cpu", "rknn": "simulator"}
BOARDS = {"intel-npu": "panther-lake", "rknn": "rk3588"}
CPU_TARGETS = ("cpu", "openvino")


def tiny_sample(vocabulary, template):
    return [index * index % len(TOKENS) for index in range(500)]


def rehash(folder, name):
    """As if the converter had written the file that way."""
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"][name] = FileRecord.of(folder / name).model_dump()
    (folder / "manifest.json").write_text(json.dumps(manifest))
