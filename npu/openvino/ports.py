"""The names in the IR, which the converter and the executor agree on."""

from npu.spec import ModelSpec, Rope

MODEL_FILE = "model.xml"
WEIGHTS_FILE = "model.bin"
WANTED_ROWS = "wanted_rows"
LOGITS = "logits"
IS_SAFE_IN_F16 = "is_safe_in_f16"  # in the model's rt_info; the IRs of formats 1 and 2 are not


def turning_ropes(spec: ModelSpec) -> dict[int, Rope]:
    """Those that have inputs, by index. A layer without RoPE has one of no size."""
    return {index: rope for index, rope in enumerate(spec.ropes) if rope.size}


def cos(rope: int) -> str:
    return f"cos.{rope}"


def sin(rope: int) -> str:
    return f"sin.{rope}"


def mask(window: int | None) -> str:
    return f"mask.{_kind(window)}"


def slots(window: int | None) -> str:
    return f"slots.{_kind(window)}"


def states(layer: int) -> tuple[str, str]:
    return f"keys.{layer}", f"values.{layer}"


def recurrent_states(layer: int) -> tuple[str, str]:
    """A convolution's past inputs, and the delta rule's matrices where the layer has them."""
    return f"history.{layer}", f"matrix.{layer}"


# Nodes by which the executor finds a layer's attention, to rewire it.


def read_node(state: str) -> str:
    return f"read.{state}"


def write_node(state: str) -> str:
    return f"write.{state}"


def queries_node(layer: int) -> str:
    """Its first input is the layer's queries."""
    return f"queries.{layer}"


def attended_node(layer: int) -> str:
    return f"attended.{layer}"


def _kind(window: int | None) -> str:
    return "global" if window is None else f"window{window}"
