"""A lowered forward pass with its buffers. One call runs all its operations."""

import ctypes
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from npu.arrays import Flags, Floats
from npu.cache.memory import MemoryStep
from npu.cpu import abi
from npu.cpu.buffers import assign_buffers
from npu.cpu.head import only_allowed_rows
from npu.cpu.library import Kernels
from npu.cpu.lowering import Instruction, Lowering, Value
from npu.executor import TopTokens
from npu.forward import Operations, Outputs, evaluate
from npu.rope import cos_sin
from npu.spec import ModelSpec

CACHE_LINE = 64

Pass = Callable[[Operations[Value], ModelSpec], Outputs[Value]]


class Program:
    def __init__(self, lowering: Lowering, chunk: int, describe: Pass = evaluate) -> None:
        self.lowering = lowering  # it keeps alive all that the operations point to
        logits, hidden = describe(lowering, lowering.spec)
        self._result = result = lowering.split(logits, 1, lowering.spec.vocabulary_size)
        inputs = [*lowering.tables.values(), *lowering.cos_sin.values()]
        self._owners = assign_buffers(lowering.instructions, inputs, result, hidden)
        self._buffers = {owner: _aligned(chunk, owner.width) for owner in set(self._owners.values()) - {result}}
        self.hidden = self.buffer(hidden)  # a row for each wanted token of the last run
        self._ops = _as_array(lowering.instructions)
        self._head_at = max(at for at, op in enumerate(self._ops) if op.kind == abi.Kind.LINEAR)
        head = lowering.instructions[self._head_at]
        self.head: abi.TiledMatrix = head.detail[0]
        self.head_input = self.buffer(head.inputs[0])
        self.open_shortlist()
        self._result_fields: list[tuple[ctypes.Structure, str]] = []
        for structure, name, value in (found for each in lowering.instructions for found in _value_fields(each)):
            if self._owners[value.number] == result:
                self._result_fields.append((structure, name))
            else:
                setattr(structure, name, self.buffer(value).ctypes.data)

    def buffer(self, value: Value) -> Floats:
        return self._buffers[self._owners[value.number]]

    def fill(self, embedded: Mapping[str, Floats], step: MemoryStep, start: int) -> None:
        """Sets the inputs. `start` is the position of the memory's first token."""
        count = len(step.positions)
        for name, value in self.lowering.tables.items():
            self.buffer(value)[:count] = embedded[name]
        for rope, value in self.lowering.cos_sin.items():
            cos_and_sin = cos_sin(self.lowering.spec.ropes[rope], step.rope_positions, start)
            np.concatenate(cos_and_sin, axis=1, out=self.buffer(value)[:count])

    def open_shortlist(self) -> None:
        """Takes the head's coarse copy, if the bundle has one."""
        (name,) = self.lowering.instructions[self._head_at].weights
        factors = {op.kind: op.factor for op in self._ops[self._head_at + 1 :]}
        scale, softcap = factors.get(abi.Kind.SCALE, 1), factors.get(abi.Kind.SOFTCAP, 0)
        self.shortlist = self.lowering.weights.shortlist(name, self.head, scale, softcap)

    def run(
        self, kernels: Kernels, step: abi.KernelStep, allowed: Flags | None = None, top: TopTokens | None = None
    ) -> Floats:
        """The inputs' buffers must have been filled."""
        return self._run_from(0, kernels, step, allowed, top)

    def run_to_head(self, kernels: Kernels, step: abi.KernelStep) -> Floats:
        """The head's input for each wanted token, in place of its logits."""
        kernels.run(self._some_ops(0, self._head_at), step)
        return self.head_input[: step.wanted_count].copy()

    def logits_of(self, kernels: Kernels, head_input: Floats, top: TopTokens | None = None) -> Floats:
        count = len(head_input)
        self.head_input[:count] = head_input
        return self._run_from(self._head_at, kernels, abi.KernelStep(None, count, count), None, top)

    def _run_from(
        self, first: int, kernels: Kernels, step: abi.KernelStep, allowed: Flags | None, top: TopTokens | None
    ) -> Floats:
        logits, head = np.empty((step.wanted_count, self._result.width), np.float32), self._ops[self._head_at]
        head.out = logits.ctypes.data
        for structure, name in self._result_fields:
            setattr(structure, name, head.out)
        if top and self.shortlist:
            with self.shortlist.in_place_of(head, top, len(logits)):
                kernels.run(self._some_ops(first, self._head_at + 1), step)
        else:
            with only_allowed_rows(head, self.head, logits, allowed):
                kernels.run(self._some_ops(first, len(self._ops)), step)
        return logits

    def _some_ops(self, first: int, stop: int) -> "ctypes.Array[abi.Op]":
        return (abi.Op * (stop - first)).from_buffer(self._ops, first * ctypes.sizeof(abi.Op))


def _as_array(instructions: list[Instruction]) -> "ctypes.Array[abi.Op]":
    """Each instruction's operation becomes a view of the array."""
    ops = (abi.Op * len(instructions))(*(instruction.op for instruction in instructions))
    for instruction, op in zip(instructions, ops, strict=True):
        instruction.op = op
    return ops


def _value_fields(instruction: Instruction) -> Iterator[tuple[ctypes.Structure, str, Value]]:
    for name, value in zip("abc", instruction.inputs, strict=False):
        yield instruction.op, name, value
    for index, value in enumerate(instruction.outputs):
        yield instruction.detail[index] if instruction.weights else instruction.op, "out", value


def _aligned(rows: int, width: int) -> Floats:
    floats = np.empty(rows * width + CACHE_LINE // 4, np.float32)
    start = -floats.ctypes.data % CACHE_LINE // 4
    return floats[start : start + rows * width].reshape(rows, width)
