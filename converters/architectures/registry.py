"""The supported architectures, by their GGUF names."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import ValidationError

from common.errors import UserError
from common.validation import describe_faults
from converters.architectures import drafters, gemma, lfm, llama, qwen
from converters.architectures.common import Shape
from converters.reading.layout import Layout, collect_weights
from converters.reading.model_file import ModelFile
from converters.reading.weights import Weights
from npu.spec import ModelSpec


@dataclass(frozen=True)
class Architecture:
    describe: Callable[[Shape], ModelSpec]
    layout: Layout = field(default_factory=Layout)
    may_predict: bool = False  # its files may end with a multi-token prediction block


LLAMA_LAYOUT = Layout(adjacent_rope_pairs=True)
QWEN35 = Architecture(qwen.qwen35, Layout(renamed={"ffn_norm": "post_attention_norm"}), may_predict=True)
LFM2 = Architecture(lfm.lfm2, Layout(renamed={"output_norm": "token_embd_norm"}))
ARCHITECTURES = {
    "gemma4": Architecture(gemma.gemma4),
    "gemma3": Architecture(gemma.gemma3),
    "gemma2": Architecture(gemma.gemma2),
    "llama": Architecture(llama.llama, LLAMA_LAYOUT),
    "qwen2": Architecture(llama.llama),
    "qwen3": Architecture(qwen.qwen3),
    "qwen3moe": Architecture(qwen.qwen3),
    "qwen35": QWEN35,
    "qwen35moe": QWEN35,
    "lfm2": LFM2,
    "lfm2moe": LFM2,
    "phi3": Architecture(llama.phi3),
    "granite": Architecture(llama.granite, LLAMA_LAYOUT),
    "mistral3": Architecture(llama.mistral3, LLAMA_LAYOUT),
    "smollm3": Architecture(llama.smollm3, LLAMA_LAYOUT),
}
# What to say of relatives that people will try.
REFUSED = {
    "granitehybrid": "it has Mamba-2 layers, so use a Granite model without the H in its name",
    drafters.ASSISTANT: "it only drafts, so convert its Gemma 4 model and give this file as --drafter",
}


def read_model(model: ModelFile, drafts: bool = False, assistant: ModelFile | None = None) -> tuple[ModelSpec, Weights]:
    """With `drafts`, a prediction block in the file is kept."""
    name = model.metadata.get("general.architecture", str)
    if name not in ARCHITECTURES:
        advice = REFUSED.get(name, f"use one of {', '.join(ARCHITECTURES)}")
        raise UserError(f"the architecture {name!r:.60} is not supported; {advice}")
    if model.metadata.has_keys_under("prism.hadamard"):
        raise UserError(f"{model.paths[0]} stores Hadamard-rotated weights, which are not supported; use a plain GGUF")
    architecture, shape = ARCHITECTURES[name], Shape(model)
    try:
        spec = architecture.describe(shape)
        if assistant:
            collect_weights(model, spec, architecture.layout, shape.block_count)  # so that its faults name its file
            model, spec = drafters.with_assistant(model, spec, assistant)
        elif drafts and architecture.may_predict:
            model, spec = drafters.with_prediction_block(model, spec)
    except ValidationError as error:
        raise UserError(f"{model.paths[0]} describes no sound model: {describe_faults(error)}; get it again") from error
    return spec, collect_weights(model, spec, architecture.layout, max(shape.block_count, len(spec.all_layers)))
