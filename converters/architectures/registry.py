"""The supported architectures, by their GGUF names."""

from collections.abc import Callable
from dataclasses import dataclass

from pydantic import ValidationError

from common.errors import UserError
from common.validation import describe_faults
from converters.architectures import gemma, llama
from converters.architectures.common import Shape
from converters.reading.model_file import ModelFile
from converters.reading.weights import Weights, collect_weights
from npu.spec import ModelSpec


@dataclass(frozen=True)
class Architecture:
    describe: Callable[[Shape], ModelSpec]
    adjacent_rope_pairs: bool = False  # the file's query and key rows are interleaved


ARCHITECTURES = {
    "gemma4": Architecture(gemma.gemma4),
    "gemma3": Architecture(gemma.gemma3),
    "gemma2": Architecture(gemma.gemma2),
    "llama": Architecture(llama.llama, adjacent_rope_pairs=True),
    "qwen2": Architecture(llama.llama),
    "qwen3": Architecture(llama.qwen3),
    "phi3": Architecture(llama.phi3),
    "granite": Architecture(llama.granite, adjacent_rope_pairs=True),
}


def read_model(model: ModelFile) -> tuple[ModelSpec, Weights]:
    name = model.metadata.get("general.architecture", str)
    if name not in ARCHITECTURES:
        raise UserError(f"the architecture {name!r:.60} is not supported; use one of {', '.join(ARCHITECTURES)}")
    architecture = ARCHITECTURES[name]
    try:
        spec = architecture.describe(Shape(model))
    except ValidationError as error:
        raise UserError(f"{model.paths[0]} describes no sound model: {describe_faults(error)}; get it again") from error
    return spec, collect_weights(model, spec, architecture.adjacent_rope_pairs)
