"""The names in the IR, which the converter and the executor agree on."""

MODEL_FILE = "model.xml"
WEIGHTS_FILE = "model.bin"
WANTED_ROWS = "wanted_rows"
LOGITS = "logits"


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
