"""The NPU plugin's settings. They are those of its own pipeline for language models, which our graphs do not pass."""

from npu.openvino.runtime import ov

HIGHER_PRECISION = "compute-layers-with-higher-precision=Sqrt,Power,ReduceMean,Add_RMSNorm"
EXACT_GATED_MATMULS = 7, 28  # earlier compilers get a capped head's results wrong
OPTIMISED_PLATFORMS, TILED_PLATFORMS = ("4000",), ("4000", "5010", "5020")  # Lunar Lake's NPU, and Panther Lake's


def partitioner_config(device: str, has_compiler_dq: bool = True) -> dict[str, object]:
    """The partitioner compiles a repeated layer once. Where the compiler cannot unpack weights, it does that too."""
    config: dict[str, object] = {"NPUW_DEVICES": device}
    config |= dict.fromkeys(
        ("NPU_USE_NPUW", "NPUW_FOLD", "NPUW_FUNCALL_FOR_ALL", "NPUW_FUNCALL_ASYNC", "NPUW_DQ"), "YES"
    )
    return config | (
        {"NPUW_DQ_FULL": "NO"} if has_compiler_dq else {"NPUW_DCOFF_TYPE": "f16", "NPUW_DCOFF_SCALE": "YES"}
    )


def npu_config(core: ov.Core, name: str) -> dict[str, object]:
    """For the chip, by what its driver's compiler can do."""
    core.set_property("NPU", {"NPU_COMPILER_TYPE": "DRIVER"})  # OpenVINO's wheel has none of its own
    has_compiler_dq = "NPU_COMPILER_DYNAMIC_QUANTIZATION" in core.get_property(name, "SUPPORTED_PROPERTIES")
    version = divmod(int(core.get_property(name, "NPU_COMPILER_VERSION")), 1 << 16)
    platform = str(core.get_property(name, "DEVICE_ARCHITECTURE"))
    config = partitioner_config("NPU", has_compiler_dq) | {
        "NPU_COMPILER_TYPE": "DRIVER",
        "NPU_COMPILATION_MODE_PARAMS": HIGHER_PRECISION + " optimization-level=3" * (platform in OPTIMISED_PLATFORMS),
        "NPUW_MM_GATED": "YES" if version >= EXACT_GATED_MATMULS else "NO",
    }
    if has_compiler_dq:
        config["NPU_COMPILER_DYNAMIC_QUANTIZATION"] = "YES"
    if platform in TILED_PLATFORMS:
        config["NPU_TILES"] = core.get_property(name, "NPU_MAX_TILES")
    return config
