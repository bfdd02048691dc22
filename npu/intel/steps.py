"""A step's inputs for a static graph, and what its outputs add to the memory."""

from collections.abc import Mapping

import numpy as np

from npu.arrays import Floats
from npu.cache.memory import MemoryStep
from npu.cache.slots import Placement
from npu.cache.storage import LayerArrays
from npu.intel import shapes
from npu.intel.shapes import Arrays, Slots
from npu.openvino import ports
from npu.rope import cos_and_sin
from npu.spec import ModelSpec

HIDDEN = np.float32(-30_000)  # finite in fp16, with room for a score


def token_inputs(
    spec: ModelSpec, embedded: Mapping[str, Floats], step: MemoryStep, start: int, slots: Slots, size: int
) -> Arrays:
    """All but the memory's arrays, for a graph of `size` tokens. Padding repeats the last token, and none sees it."""
    rows, count = dict(embedded), len(step.positions)
    for index, rope in ports.turning_ropes(spec).items():
        rows[ports.cos(index)], rows[ports.sin(index)] = cos_and_sin(rope, step.rope_positions, start)
    for window, placement in step.placements.items():
        rows[ports.mask(window)] = _mask(placement, slots[window], size)
    inputs: Arrays = {name: np.pad(x, ((0, size - count), (0, 0)), "edge") for name, x in rows.items()}
    inputs[ports.WANTED_ROWS] = np.array([count - 1], np.int32)
    for taps in {mixer.taps for mixer in spec.recurrent_layers.values()}:
        inputs[shapes.history_rows(taps)] = np.arange(count, count + taps - 1, dtype=np.int32)
    if shapes.has_delta_layers(spec):
        inputs |= shapes.triangles(size)
        inputs[shapes.IS_REAL] = (np.arange(size) < count).astype(np.float32).reshape(1, 1, -1, 1)
    return inputs


def state_inputs(states: LayerArrays) -> Arrays:
    return {
        name: array[None]
        for layer, arrays in states.items()
        for name, array in zip(ports.recurrent_states(layer), arrays, strict=False)
    }


def advance_states(states: LayerArrays, outputs: Arrays) -> None:
    """In place, and in float32."""
    for layer, (history, *matrices) in states.items():
        history_name, matrix_name = ports.recurrent_states(layer)
        history[:] = outputs[shapes.new_entries(history_name)][0]
        for matrix in matrices:
            matrix *= np.exp(outputs[shapes.log_decay(layer)][0])
            matrix += outputs[shapes.new_entries(matrix_name)][0]


def _mask(placement: Placement, slots: int, size: int) -> Floats:
    """The new tokens are not in their slots yet, but behind them all."""
    visible = placement.visible()
    seen = np.zeros((len(visible), slots + size), bool)
    seen[:, : visible.shape[1]] = visible
    seen[:, placement.slots] = False
    seen[:, slots : slots + len(visible)] = visible[:, placement.slots]
    return np.where(seen, np.float32(0), HIDDEN)
