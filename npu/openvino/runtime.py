"""The one place that imports OpenVINO."""

import sys

from common.errors import UserError

# `import openvino` loads its model-conversion tool, which reports the import to an analytics service.
# An entry of None makes that one import fail, and OpenVINO carries on without it.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

try:
    import openvino as ov
    from openvino import opset13 as opset
except ImportError as error:
    raise UserError('OpenVINO is not installed; run `pip install ".[openvino]"` in the edgellm folder') from error

__all__ = ["opset", "ov"]
