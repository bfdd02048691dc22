"""The static shapes, which the converter and the executor agree on."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Floats
from npu.cache.memory import slot_limit
from npu.forward import table_widths
from npu.openvino import ports
from npu.spec import DeltaRule, ModelSpec

Slots = dict[int | None, int]  # by window; -1 for any number
Arrays = dict[str, NDArray[Any]]

PROMPT_TOKENS = 128
PHASES = {"prefill": PROMPT_TOKENS, "decode": 1}  # with their graphs' tokens
PROBE_TOKENS, MOST_PROBE_KL = 8, 0.05  # of the check at each start; far above fp16's rounding
GRAPH_FILES = {PROMPT_TOKENS: "prefill.xml", 1: "decode.xml"}  # by their number of tokens
SMALLEST_CONTEXT = 512
CONTEXT_STEP = 4
# Inputs of graphs with delta layers.
IS_REAL = "is_real"  # 1 for each token, and 0 for each row of padding
IDENTITY, EARLIER, CAUSAL = "triangle.identity", "triangle.earlier", "triangle.causal"
CORNERS = tuple(f"triangle.corners{1 << level}" for level in range((PROMPT_TOKENS - 1).bit_length()))
INVERSE_NODES = "inverse."  # how the name of each delta layer's inverse begins


class ExpertPorts(NamedTuple):
    """A graph gives the first two, and takes the third. The model's rt_info has that one's unit, under its name."""

    input: str
    scores: str
    result: str


def expert_ports(layer: int) -> ExpertPorts:
    return ExpertPorts(*(f"experts_{name}_{layer}" for name in ExpertPorts._fields))


def expert_layers(spec: ModelSpec) -> list[int]:
    return [index for index, layer in enumerate(spec.layers) if layer.experts]


def new_entries(state: str) -> str:
    return f"new.{state}"


def log_decay(layer: int) -> str:
    return f"log_decay.{layer}"


def history_rows(taps: int) -> str:
    """The input that says which of a convolution's past and new rows are its next history."""
    return f"history_rows.{taps}"


@functools.cache
def triangles(tokens: int) -> dict[str, Floats]:
    """Masks over pairs of tokens. They are inputs, since no constant may depend on the number of tokens.

    Each mask of corners has the lower left quarter of each block along the diagonal, for blocks of 2, 4, 8 and so on.
    """
    row, column = np.indices((tokens, tokens))
    masks = {IDENTITY: row == column, EARLIER: row > column, CAUSAL: row >= column}
    masks |= {name: (row > column) & ((row ^ column) >> level == 1) for level, name in enumerate(CORNERS)}
    return {name: mask.astype(np.float32)[None, None] for name, mask in masks.items()}


def context_sizes(context: int) -> list[int]:
    """A static graph attends over all its slots, so a short chat gets a smaller one."""
    sizes = [SMALLEST_CONTEXT]
    while sizes[-1] < context:
        sizes.append(sizes[-1] * CONTEXT_STEP)
    return [*sizes[:-1], context]


def graph_sizes(spec: ModelSpec, context: int, chunk: int) -> list[Slots]:
    """They rise, and differ only in the slots of the global layers."""
    contexts = context_sizes(context) if None in spec.windows else [context]
    return [{each: slot_limit(each, context, chunk) if each else size for each in spec.windows} for size in contexts]


def has_delta_layers(spec: ModelSpec) -> bool:
    return any(isinstance(mixer, DeltaRule) for mixer in spec.recurrent_layers.values())


def input_shapes(spec: ModelSpec, tokens: int, slots: Slots) -> dict[str, list[int]]:
    """Those that vary."""
    shapes = {name: [tokens, width] for name, width in table_widths(spec).items()}
    for index, rope in ports.turning_ropes(spec).items():
        shapes[ports.cos(index)] = shapes[ports.sin(index)] = [tokens, rope.size]
    shapes |= {ports.mask(window): [tokens, -1 if count < 0 else count + tokens] for window, count in slots.items()}
    if has_delta_layers(spec):
        shapes |= {name: [1, 1, tokens, tokens] for name in (IDENTITY, EARLIER, CAUSAL, *CORNERS)}
        shapes[IS_REAL] = [1, 1, tokens, 1]
    for layer in expert_layers(spec):
        shapes[expert_ports(layer).result] = [1, tokens if layer < spec.last_stateful_layer else 1, spec.width]
    for layer, owner in spec.kv_owners.items():
        shapes |= {name: [1, owner.kv_heads, slots[owner.window], owner.head_size] for name in ports.states(layer)}
    return shapes
