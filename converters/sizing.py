"""How large a model will be on a target, from its GGUF header alone."""

from pathlib import Path

from converters.architectures.registry import read_model
from converters.sources.headers import open_header
from converters.targets.selection import check_can_run, writer_for
from npu.footprint import ModelSize
from npu.targets import Target


def size_from_header(path: Path, target: Target) -> ModelSize:
    writer = writer_for(target)
    spec, weights = read_model(open_header(path), writer.keeps_drafters)
    check_can_run(target, spec)
    total = sum(map(writer.stored_bytes, weights.matrices.values()))
    experts = sum(map(writer.stored_bytes, weights.expert_matrices))
    return ModelSize(spec, target, total - experts, experts, writer.offloads(spec, weights))
