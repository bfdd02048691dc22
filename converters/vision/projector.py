"""Reads a projector file: its spec, its weights under the forward pass's names, and whether it fits a model."""

import re
from dataclasses import dataclass

import numpy as np
from gguf import GGMLQuantizationType as Quant
from pydantic import ValidationError

from common.errors import UserError
from common.validation import describe_faults
from converters.reading.header import Tensor
from converters.reading.model_file import ModelFile
from converters.reading.weights import Matrix, Weights
from converters.vision.families import POSITION_TABLE, PROJECTORS, has_swapped_names, shape_of
from npu.arrays import Floats, Indices
from npu.spec import ModelSpec
from npu.trace import MatrixShape
from npu.vision.forward import PATCH_EMBEDDING, STANDARDISATION
from npu.vision.spec import EncoderSpec, Family, Layers
from npu.vision.trace import trace_encoder

TEXT_ARCHITECTURES: dict[Family, tuple[str, ...]] = {
    "idefics3": ("llama",),
    "qwen35": ("qwen35", "qwen35moe"),
    "gemma4": ("gemma4",),
}
FUSED = ("attn_q", "attn_k", "attn_v")
SWAPPED = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
READ_ELSEWHERE = re.compile(r"(a|mm\.a)\..*|.*\.(in|out)put_(min|max)")  # audio, and the clamps


@dataclass(frozen=True)
class Projector:
    file: ModelFile
    spec: EncoderSpec
    weights: Weights
    is_rounded: bool = False  # its float matrices became Q8_0

    def positions(self) -> Floats:
        shape = self.spec.position_shape
        stored = (shape[0] * shape[1], shape[2]) if self.spec.positions == "grid" else shape
        return self.file.floats(POSITION_TABLE, stored).reshape(shape)


def read_projector(file: ModelFile) -> Projector:
    path, keys = file.paths[0], file.metadata.under("clip")
    if file.metadata.get("general.architecture", str) != "clip":
        raise UserError(f"{path} is no projector; give the model's file whose name has `mmproj` in it")
    kind = keys.get("vision.projector_type", str, keys.get("projector_type", str, "none"))
    if kind not in PROJECTORS or keys.get("use_silu", bool, False):
        raise UserError(f"{path} is a projector of the type {kind!r:.40}; use Qwen3.5's, Gemma 4's or SmolVLM's")
    try:
        spec = PROJECTORS[kind](file, keys.under("vision"))
    except ValidationError as error:
        raise UserError(f"{path} describes no sound projector: {describe_faults(error)}; get it again") from error
    return Projector(file, spec, _Collector(file, spec).collect())


def with_sight(spec: ModelSpec, model: ModelFile, projector: Projector) -> ModelSpec:
    """The language model, with what pictures change in it. Refuses a projector that is another model's."""
    encoder = projector.spec
    if spec.architecture not in TEXT_ARCHITECTURES[encoder.family] or spec.width != encoder.output_width:
        raise UserError(
            f"{projector.file.paths[0]} is for a {TEXT_ARCHITECTURES[encoder.family][0]} model of width "
            f"{encoder.output_width}, not a {spec.architecture} of {spec.width}; give this model's own projector"
        )
    if encoder.family == "gemma4":  # no key says which models attend both ways
        return spec.model_copy(update={"bidirectional_pictures": not spec.per_layer_width})
    if encoder.family != "qwen35":
        return spec
    keys, (rope,) = model.metadata.under(spec.architecture), spec.ropes
    sections = keys.array("rope.dimension_sections", int)
    if len(sections) < 3 or min(sections[:3]) <= 0:
        raise keys.invalid("rope.dimension_sections", "has no sections for a picture's rows and columns")
    axes = tuple(pair % 3 if pair < 3 * sections[pair % 3] else 0 for pair in range(len(rope.frequencies)))
    return spec.model_copy(update={"ropes": (rope.model_copy(update={"axes": axes}),)})


def float_matrix(name: str, values: Floats, bias: Floats | None) -> Matrix:
    data = np.ascontiguousarray(values, np.float32).view(np.uint8)
    return Matrix(Tensor(name, Quant.F32, values.shape, data), np.arange(len(values)), bias)


class _Collector:
    def __init__(self, file: ModelFile, spec: EncoderSpec) -> None:
        self._file, self._spec = file, spec
        self._claimed = {POSITION_TABLE}
        self._is_swapped = bool(spec.layers) and has_swapped_names(file, spec.width)

    def collect(self) -> Weights:
        needs, weights = trace_encoder(self._spec), Weights()
        for name, shape in needs.matrices.items():
            weights.matrices[name] = self._patch_matrix(shape) if name == PATCH_EMBEDDING else self._matrix(name, shape)
        if self._spec.is_standardised:  # the forward pass leaves out the factor before it
            bias, scale = (self._vector(f"v.std_{name}", self._spec.width) for name in ("bias", "scale"))
            weights.vectors[STANDARDISATION] = scale
            weights.vectors[f"{STANDARDISATION}.bias"] = -bias * scale / np.float32(self._spec.width**0.5)
        for name, size in needs.vectors.items():
            if name not in weights.vectors:
                weights.vectors[name] = self._vector(name if name.endswith(".bias") else f"{name}.weight", size)
        if (layers := self._spec.layers) and layers.kind == "gemma":
            _pair_across_halves(weights, layers)
        for name in self._file.tensors:
            if name not in self._claimed and not READ_ELSEWHERE.fullmatch(name):
                raise UserError(f"the projector's tensor {name!r:.80} has no place; this variant is not supported")
        return weights

    def _vector(self, name: str, size: int) -> Floats:
        self._claimed.add(name)
        return self._file.vector(name, size)

    def _bias(self, name: str, rows: int) -> Floats | None:
        return self._vector(f"{name}.bias", rows) if f"{name}.bias" in self._file.tensors else None

    def _matrix(self, name: str, shape: MatrixShape) -> Matrix:
        block, _, own = name.rpartition(".")
        rows = np.arange(shape.rows)
        if own in FUSED and f"{name}.weight" not in self._file.tensors:
            whole = self._stored(f"{block}.attn_qkv", len(FUSED) * shape.rows, shape.columns)
            return whole.select(FUSED.index(own) * shape.rows + rows)
        if own in FUSED[1:] and (layers := self._spec.layers):  # a head that several share is repeated
            heads = shape_of(self._file, f"{name}.weight")[0] // layers.head_size
            if 0 < heads < layers.heads and layers.heads % heads == 0:
                shared = self._stored(name, heads * layers.head_size, shape.columns)
                return shared.select(shared.rows.reshape(heads, -1).repeat(layers.heads // heads, axis=0).ravel())
        return self._stored(f"{block}.{SWAPPED.get(own, own)}" if self._is_swapped else name, shape.rows, shape.columns)

    def _stored(self, name: str, rows: int, columns: int) -> Matrix:
        self._claimed.add(f"{name}.weight")
        return Matrix(self._file.tensor(f"{name}.weight", (rows, columns)), np.arange(rows), self._bias(name, rows))

    def _patch_matrix(self, shape: MatrixShape) -> Matrix:
        """Qwen has a kernel for each of two frames, and a still picture is both."""
        name, side = f"{PATCH_EMBEDDING}.weight", self._spec.patch_size
        stored = (shape.rows, shape.columns) if len(shape_of(self._file, name)) == 2 else (shape.rows, 3, side, side)
        names = [name, f"{name}.1"] if self._spec.family == "qwen35" else [name]
        self._claimed.update(names)
        values = np.sum([self._file.floats(each, stored) for each in names], axis=0)
        return float_matrix(name, values.reshape(shape.rows, -1), self._bias(PATCH_EMBEDDING, shape.rows))


def _pair_across_halves(weights: Weights, layers: Layers) -> None:
    """Gemma turns each half of a head within itself, the first by column. This puts its rows in the usual order."""
    order: Indices = np.arange(layers.head_size).reshape(4, -1)[[2, 0, 3, 1]].ravel()
    rows = (np.arange(layers.heads)[:, None] * layers.head_size + order).ravel()
    for name in (f"v.blk.{index}.attn_{part}" for index in range(layers.count) for part in "qk"):
        weights.matrices[name] = weights.matrices[name].select(rows)
        weights.vectors[f"{name}_norm"] = weights.vectors[f"{name}_norm"][order]
