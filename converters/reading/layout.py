"""Finds the weights that the forward pass asks for in a GGUF file, which may fuse, rename or reorder them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from common.errors import UserError
from converters.reading.model_file import ModelFile
from converters.reading.weights import Matrix, Weights
from npu.forward import DECAY_RATES, TOKEN_TABLE
from npu.spec import ModelSpec
from npu.trace import MatrixShape, Rotation, trace

# Tensors that hold several of a layer's matrices, one above the other. A file uses one if it lacks the first part.
FUSED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "shortconv.in_proj": ("shortconv.in_gate", "shortconv.out_gate", "shortconv.in"),
    "ffn_up": ("ffn_gate", "ffn_up"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}
WITHOUT_SUFFIX = (".scale", ".bias", DECAY_RATES)  # every other tensor's name ends in .weight
IN_THE_SPEC = ("layer_output_scale.weight",)
UNUSED_IN_READERS = ("attn_k.weight", "attn_v.weight", "attn_k_norm.weight")  # layers that share KV may carry them
BLOCK = re.compile(r"blk\.\d+\.|")


@dataclass(frozen=True)
class Layout:
    """How an architecture's files differ from what the forward pass asks for."""

    adjacent_rope_pairs: bool = False  # the query and key rows are interleaved
    renamed: Mapping[str, str] = field(default_factory=dict)  # the file's names for vectors, without their block


def collect_weights(model: ModelFile, spec: ModelSpec, layout: Layout, block_count: int) -> Weights:
    """The file's blocks after the spec's layers, up to `block_count`, are for drafting and are passed over."""
    needs, finder = trace(spec), _Finder(model)
    weights = Weights()
    for name, width in needs.tables.items():
        weights.tables[name] = finder.matrix(name, MatrixShape(spec.vocabulary_size, width)).tensor
    shapes = dict(needs.matrices)
    head = finder.matrix("output" if finder.has("output") else TOKEN_TABLE, shapes.pop("output"))
    weights.matrices["output"] = replace(head, is_head=True)
    weights.matrices.update(_find_matrices(finder, spec, shapes))
    if layout.adjacent_rope_pairs:
        for name, rotation in needs.rotated.items():
            weights.matrices[name] = _pair_halves(weights.matrices[name], rotation)
    for name, size in needs.vectors.items():
        block, own = _split_name(name)
        weights.vectors[name] = model.vector(finder.claim(block + layout.renamed.get(own, own)), size)
    for name, (taps, channels) in needs.convolutions.items():
        weights.vectors[name] = model.floats(finder.claim(name), (channels, taps)).T.copy()
    _refuse_leftovers(model, spec, finder.claimed, block_count)
    return weights


class _Finder:
    """Reads matrices, and remembers which tensors have been asked for."""

    def __init__(self, model: ModelFile) -> None:
        self.claimed: set[str] = set()
        self._model = model

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self._model.tensors

    def claim(self, name: str) -> str:
        """The tensor's full name."""
        full = name if name.endswith(WITHOUT_SUFFIX) else f"{name}.weight"
        self.claimed.add(full)
        return full

    def matrix(self, name: str, shape: MatrixShape) -> Matrix:
        rows, columns, count = shape
        if count:
            tensor = self._model.tensor(self.claim(name), (count, rows, columns))
            return Matrix(tensor, np.arange(count * rows), count=count)
        tensor, bias = self._model.tensor(self.claim(name), (rows, columns)), self.claim(f"{name}.bias")
        return Matrix(tensor, np.arange(rows), self._model.vector(bias, rows) if bias in self._model.tensors else None)

    def parts_from(self, name: str, shapes: Mapping[str, MatrixShape]) -> dict[str, Matrix]:
        """The named matrix, with any others of `shapes` that the same tensor holds."""
        block, own = _split_name(name)
        for fused, parts in FUSED.items():
            if parts[0] == own and not self.has(name) and self._holds_more(block + fused, shapes):
                return self._cut(block + fused, {block + p: shapes[block + p] for p in parts if block + p in shapes})
        return {name: self.matrix(name, shapes[name])}

    def _holds_more(self, fused: str, shapes: Mapping[str, MatrixShape]) -> bool:
        """Phi's fused `ffn_up` has the name of its own second part, so only its size tells."""
        tensor = self._model.tensors.get(f"{fused}.weight")
        return tensor is not None and (fused not in shapes or tensor.shape[0] != shapes[fused].rows)

    def _cut(self, fused: str, parts: dict[str, MatrixShape]) -> dict[str, Matrix]:
        stops = np.cumsum([shape.rows for shape in parts.values()])
        whole = self.matrix(fused, next(iter(parts.values()))._replace(rows=int(stops[-1])))
        pieces = np.split(whole.rows.reshape(whole.count, -1), stops[:-1], axis=1)
        return {name: whole.select(rows.ravel()) for name, rows in zip(parts, pieces, strict=True)}


def _find_matrices(finder: _Finder, spec: ModelSpec, shapes: dict[str, MatrixShape]) -> dict[str, Matrix]:
    """With an output gate, `attn_q` holds each head's query rows and then its gate rows."""
    gated = {f"blk.{index}.attn_q": each for index, each in spec.attention_layers.items() if each.output_gate}
    stored = dict(shapes)
    for name in gated:
        stored[name] = stored[name]._replace(rows=stored[name].rows + stored.pop(f"{name}_gate").rows)
    found: dict[str, Matrix] = {}
    for name in stored:
        if name not in found:
            found |= finder.parts_from(name, stored)
    for name, attention in gated.items():
        rows = np.arange(stored[name].rows).reshape(attention.heads, 2, -1)
        found[name], found[f"{name}_gate"] = (found[name].select(rows[:, half].ravel()) for half in (0, 1))
    return {name: found[name] for name in shapes}  # in the order of use


def _pair_halves(matrix: Matrix, rotation: Rotation) -> Matrix:
    """Reorders query or key rows, so that RoPE pairs the halves of a head instead of neighbours."""
    head_size, size = rotation
    order = np.r_[0:size:2, 1:size:2, size:head_size]
    return matrix.select(np.arange(len(matrix.rows)).reshape(-1, head_size)[:, order].ravel())


def _split_name(name: str) -> tuple[str, str]:
    """The prefix of its block, if it has one, and the rest."""
    own = BLOCK.sub("", name, count=1)
    return name.removesuffix(own), own


def _refuse_leftovers(model: ModelFile, spec: ModelSpec, claimed: set[str], block_count: int) -> None:
    """A layer's tensor that nothing reads means a variant that we would evaluate wrongly.

    Vision and audio tensors have other prefixes, and are passed over.
    """
    readers = spec.attention_layers.keys() - spec.kv_owners.keys()
    known = claimed | {f"blk.{index}.{name}" for index in readers for name in UNUSED_IN_READERS}
    known |= {f"blk.{index}.{name}" for index in range(len(spec.layers)) for name in IN_THE_SPEC}
    drafting = tuple(f"blk.{index}." for index in range(len(spec.layers), block_count))
    for name in model.tensors:
        if name.endswith(".scale") and name not in claimed and name.removesuffix("scale") + "weight" in claimed:
            raise UserError(
                f"tensor {name!r:.80} scales a whole matrix, as in NVFP4 checkpoints, which is not supported; "
                "use another quantisation, such as Q4_K_M"
            )
        if name.startswith("blk.") and name not in known and not name.startswith(drafting):
            raise UserError(
                f"tensor {name!r:.80} has no place in a {len(spec.layers)}-layer "
                f"{spec.architecture} model; this variant is not supported, so use another model"
            )
