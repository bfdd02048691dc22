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


def _kind(window: int | None) -> str:
    return "global" if window is None else f"window{window}"
