"""The models' own drafters: Gemma 4's assistant, a file of its own, and Qwen3.5's multi-token prediction block.

Each is joined to its model: its layers follow the model's, and its tensors get the forward pass's names.
"""

from dataclasses import replace

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from common.errors import UserError
from converters.architectures import gemma
from converters.architectures.common import Shape
from converters.reading.header import Tensor
from converters.reading.model_file import ModelFile
from npu.forward import DELAY, EMBEDDING_PROJECTION, HIDDEN_PROJECTION
from npu.spec import DrafterSpec, ModelSpec

ASSISTANT = "gemma4-assistant"
ASSISTANT_NAMES = {"output_norm": "output_norm", "token_embd": "output", "nextn.post_projection": "post_projection"}
PREDICTION_NAMES = {"enorm": "embedding_norm", "hnorm": "hidden_norm", "shared_head_norm": "output_norm"}


def is_assistant(model: ModelFile) -> bool:
    return model.metadata.get("general.architecture", str) == ASSISTANT


def with_assistant(model: ModelFile, spec: ModelSpec, assistant: ModelFile) -> tuple[ModelFile, ModelSpec]:
    path = assistant.paths[0]
    if not is_assistant(assistant):
        raise UserError(f"{path} is not an assistant; give a {ASSISTANT} file")
    if spec.architecture != "gemma4":
        raise UserError(f"{path} drafts for Gemma 4, not for {spec.architecture}; leave --drafter out")
    shape, first = Shape(assistant, is_drafter=True), len(spec.layers)
    own = gemma.gemma4_alone(shape)
    owners = {attention.window: (index, attention) for index, attention in spec.kv_owners.items()}
    fits = (shape.keys.count("embedding_length_out"), own.vocabulary_size) == (spec.width, spec.vocabulary_size)
    layers = []
    for layer in own.layers:
        index, owner = owners.get(layer.attention.window, (0, None))
        if not (fits and owner) or owner.cache_form != layer.attention.cache_form:
            raise UserError(f"{path} is the assistant of another model than {model.name}; each size has its own")
        reader = layer.attention.model_copy(update={"kv_layer": index, "value_from_key": False})
        layers.append(layer.model_copy(update={"mixer": reader}))
    tensors = _halves(assistant.tensor("nextn.pre_projection.weight", (own.width, 2 * spec.width)))
    for stored, name in ASSISTANT_NAMES.items():
        tensors |= _renamed(assistant, f"{stored}.weight", f"drafter.{name}.weight")
    for index in range(len(layers)):
        tensors |= _renamed(assistant, f"blk.{index}.", f"blk.{first + index}.")
    drafter = DrafterSpec(kind="assistant", width=own.width, layers=tuple(layers))
    # Whatever is missing from here on is the assistant's, and an error names the first path.
    return replace(model, paths=assistant.paths, tensors=model.tensors | tensors), _with(spec, drafter)


def with_prediction_block(model: ModelFile, spec: ModelSpec) -> tuple[ModelFile, ModelSpec]:
    """Unchanged if the file has none. The block is like the model's attention layers, and shares its tables."""
    index = len(spec.layers)
    prefix = f"blk.{index}.nextn."
    if f"{prefix}eh_proj.weight" not in model.tensors:
        return model, spec
    like = spec.layers[max(spec.kv_owners)]
    layer = like.model_copy(update={"mixer": like.attention.model_copy(update={"kv_layer": index})})
    tensors = _halves(model.tensor(f"{prefix}eh_proj.weight", (spec.width, 2 * spec.width)))
    for stored, name in PREDICTION_NAMES.items():
        tensors[f"drafter.{name}.weight"] = model.tensor(f"{prefix}{stored}.weight", (spec.width,))
    taps = np.tile(np.array([1, 0], np.float32), (spec.width, 1))
    tensors[f"{DELAY}.weight"] = Tensor(DELAY, GGMLQuantizationType.F32, taps.shape, taps.view(np.uint8))
    drafter = DrafterSpec(kind="prediction", width=spec.width, layers=(layer,))
    return replace(model, tensors=model.tensors | tensors), _with(spec, drafter)


def _with(spec: ModelSpec, drafter: DrafterSpec) -> ModelSpec:
    return ModelSpec(**dict(spec) | {"drafter": drafter})


def _renamed(model: ModelFile, old: str, new: str) -> dict[str, Tensor]:
    return {new + name.removeprefix(old): tensor for name, tensor in model.tensors.items() if name.startswith(old)}


def _halves(tensor: Tensor) -> dict[str, Tensor]:
    """A projection of an embedding and a hidden state side by side, as one projection of each."""
    shape = len(tensor.data), tensor.shape[-1] // 2
    if shape[1] % GGML_QUANT_SIZES[tensor.type][0]:
        raise UserError(f"tensor {tensor.name} cannot be halved in type {tensor.type.name}; use another quantisation")
    halves = zip((EMBEDDING_PROJECTION, HIDDEN_PROJECTION), np.hsplit(tensor.data, 2), strict=True)
    return {f"{name}.weight": replace(tensor, shape=shape, data=data) for name, data in halves}
