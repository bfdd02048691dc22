"""Gives each value of a program its memory. A buffer is used again as soon as its value is dead."""

from collections import defaultdict
from collections.abc import Collection

from npu.cpu.abi import Kind
from npu.cpu.lowering import Instruction, Value

IN_PLACE = (Kind.NORM, Kind.ADD, Kind.SCALE, Kind.SOFTCAP, Kind.GATE)  # these may overwrite their first input


def assign_buffers(
    instructions: list[Instruction], inputs: Collection[Value], result: Value, kept: Value
) -> dict[int, Value]:
    """For each value's number, the value that owns its buffer. Only the result's own steps use the result's."""
    last_use = {value.number: at for at, instruction in enumerate(instructions) for value in instruction.inputs}
    last_use[kept.number] = len(instructions)  # it is read after the run
    owners = {value.number: value for value in inputs}
    reserved = _ancestors_in_place(instructions, result)
    free: defaultdict[int, list[Value]] = defaultdict(list)
    for at, instruction in enumerate(instructions):
        dying = {value.number for value in instruction.inputs if last_use[value.number] == at}
        first = instruction.inputs[0].number
        for output in instruction.outputs:
            if output.number in reserved:
                owners[output.number] = result
            elif instruction.op.kind in IN_PLACE and first in dying:
                dying.remove(first)
                owners[output.number] = owners[first]
            else:
                owners[output.number] = free[output.width].pop() if free[output.width] else output
        for number in dying - reserved:
            free[owners[number].width].append(owners[number])
    return owners


def _ancestors_in_place(instructions: list[Instruction], result: Value) -> set[int]:
    numbers = {result.number}
    for instruction in reversed(instructions):
        if instruction.op.kind not in IN_PLACE:
            break
        numbers.add(instruction.inputs[0].number)
    return numbers
