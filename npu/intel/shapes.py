"""The static shapes, which the converter and the executor agree on."""

from npu.forward import table_widths
from npu.openvino import ports
from npu.spec import ModelSpec

PROMPT_TOKENS = 128
GRAPH_FILES = {PROMPT_TOKENS: "prefill.xml", 1: "decode.xml"}  # by their number of tokens
SMALLEST_CONTEXT = 512
CONTEXT_STEP = 4


def new_entries(state: str) -> str:
    return f"new.{state}"


def context_sizes(context: int) -> list[int]:
    """A static graph attends over all its slots, so a short chat gets a smaller one."""
    sizes = [SMALLEST_CONTEXT]
    while sizes[-1] < context:
        sizes.append(sizes[-1] * CONTEXT_STEP)
    return [*sizes[:-1], context]


def input_shapes(spec: ModelSpec, tokens: int, slots: dict[int | None, int]) -> dict[str, list[int]]:
    """`slots` is by window."""
    shapes = {name: [tokens, width] for name, width in table_widths(spec).items()}
    for index, rope in enumerate(spec.ropes):
        shapes[ports.cos(index)] = shapes[ports.sin(index)] = [tokens, rope.size]
    shapes |= {ports.mask(window): [tokens, count + tokens] for window, count in slots.items()}
    for layer, owner in spec.kv_owners.items():
        shapes |= {name: [1, owner.kv_heads, slots[owner.window], owner.head_size] for name in ports.states(layer)}
    return shapes
