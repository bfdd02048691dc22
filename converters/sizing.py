"""How large a model will be on a target, from its GGUF header alone."""

from pathlib import Path

from converters.architectures.registry import read_model
from converters.reading.model_file import ModelFile
from converters.reading.weights import Weights
from converters.sources.headers import open_header
from converters.targets.selection import writer_for
from npu.cpu.shortlist import COARSE_FILES, coarse_bytes
from npu.footprint import ModelSize
from npu.targets import Target


def size_from_header(path: Path, target: Target, assistant: ModelFile | None = None) -> ModelSize:
    writer = writer_for(target)
    spec, weights = read_model(open_header(path), writer.keeps_drafters, assistant)
    total = sum(map(writer.stored_bytes, weights.matrices.values()))
    experts = sum(map(writer.stored_bytes, weights.expert_matrices))
    coarse = coarse_heads_bytes(weights) if writer.keeps_drafters else 0
    return ModelSize(spec, target, total - experts, experts, writer.offloads(spec, weights), drafting_bytes=coarse)


def coarse_heads_bytes(weights: Weights) -> int:
    return sum(coarse_bytes(*weights.matrices[name].shape) for name in COARSE_FILES if name in weights.matrices)
