"""The memory that serving a model takes, worked out without loading it."""

import importlib
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

from npu.bundle.manifest import DRAFT_PREFIX, Offload
from npu.bundle.reader import Bundle
from npu.cache.layers import SPARE_ROWS
from npu.cache.memory import slot_limit
from npu.cpu.formats import FORMATS
from npu.cpu.shortlist import COARSE_FILES
from npu.cpu.weights import WEIGHTS_FILE
from npu.executor import DEFAULT_CHUNK, KvType
from npu.sharing import NpuShare, NpuUse, check_offloads
from npu.spec import Attention, Mixer, ModelSpec
from npu.targets import Target, target_of
from npu.vision.footprint import EncoderSize

# Fitted to measurements; docs/performance.md compares.
PROGRAM_BYTES = 75_000_000
TOKENIZER_BYTES_PER_TOKEN = 600
GRAMMAR_BYTES_PER_TOKEN = 450
PINNED_TOKENS = 8192  # of a longer prefix that rolls, the prefix cache makes room for the rest
LIVE_CHECKPOINTS = 3  # at the pinned prefix's end, at the prompt's, and before a draft or in its records
DRAFT_CHECKPOINTS = 4  # in a draft model's prefix cache


@dataclass(frozen=True)
class Footprint:
    """In bytes, with the context full."""

    weights: int
    experts: int  # read from disk again when there is no room to keep them
    accelerator: int  # its copy of the layers that it runs
    kv: int
    pinned: int  # the untouched copy of what stays when the context rolls
    checkpoints: int
    scratch: int
    grammar: int
    program: int
    encoder: int = 0  # none of it is resident until a picture comes

    @property
    def least(self) -> int:
        return (
            self.weights
            + self.accelerator
            + self.kv
            + self.pinned
            + self.checkpoints
            + self.scratch
            + self.grammar
            + self.program
            + self.encoder
        )

    @property
    def total(self) -> int:
        return self.least + self.experts


@dataclass(frozen=True)
class ModelSize:
    spec: ModelSpec
    target: Target
    weight_bytes: int  # as stored for the target, without the experts
    expert_bytes: int
    offloads: tuple[Offload, ...] = ()
    drafting_bytes: int = 0  # the coarse copies of heads, and a draft model's weights
    draft_spec: ModelSpec | None = None
    use: NpuUse = field(default_factory=NpuUse)
    encoder: EncoderSize = field(default_factory=EncoderSize)

    @classmethod
    def of(cls, bundle: Bundle) -> "ModelSize":
        check_offloads(bundle)
        target, experts = target_of(bundle), bundle.manifest.expert_bytes
        dense = bundle.file(target.weights_file).stat().st_size - experts
        mapped = [*COARSE_FILES.values(), *(DRAFT_PREFIX + name for name in (WEIGHTS_FILE, *COARSE_FILES.values()))]
        drafting = sum(record.size for name, record in bundle.manifest.files.items() if name in mapped)
        draft_spec = bundle.manifest.draft_model.spec if bundle.manifest.draft_model else None
        vision, offloads = bundle.manifest.vision, bundle.manifest.offloads
        encoder = EncoderSize.of(vision.spec, vision.weight_bytes, target, offloads) if vision else EncoderSize()
        return cls(bundle.manifest.spec, target, dense, experts, offloads, drafting, draft_spec, encoder=encoder)

    @cached_property
    def share(self) -> NpuShare:
        if not (self.offloads and self.target.placement) or (self.use.device or "").upper() == "CPU":
            return NpuShare()
        found: NpuShare = importlib.import_module(self.target.placement).share(self.spec, self.offloads, self.use)
        return found

    def with_npu_memory(self, memory: int | None) -> "ModelSize":
        return replace(self, use=replace(self.use, memory=memory))

    def footprint(self, context: int, kv: KvType) -> Footprint:
        spec, target, share = self.spec, self.target, self.share
        copied_experts = self.expert_bytes if target.copies_experts else 0
        draft = self.draft_spec
        draft_kv = kv_bytes(draft, context, "f16") + draft_cache_bytes(draft, context) if draft else 0
        return Footprint(
            weights=int((self.weight_bytes + copied_experts - share.unread_bytes) * target.weight_copies)
            + self.drafting_bytes,
            accelerator=share.device_bytes + share.copies_kv * kv_bytes(spec, context, "f32" if kv == "f32" else "f16"),
            experts=self.expert_bytes - copied_experts,
            kv=kv_bytes(spec, context, kv) + draft_kv,
            pinned=min(context, PINNED_TOKENS) * token_bytes(spec, kv),
            checkpoints=LIVE_CHECKPOINTS * checkpoint_bytes(spec, context, kv),
            encoder=self.encoder.on(self.use.device),
            grammar=GRAMMAR_BYTES_PER_TOKEN * spec.vocabulary_size,
            scratch=_scratch_bytes(spec, min(context, DEFAULT_CHUNK)),
            program=PROGRAM_BYTES + target.runtime_bytes + TOKENIZER_BYTES_PER_TOKEN * spec.vocabulary_size,
        )

    def largest_context(self, memory: int, kv: KvType) -> int:
        """Up to the trained one; 0 if the model does not fit at all. An NPU with a budget gives way."""
        size = self.with_npu_memory(0)
        contexts = range(1, self.spec.trained_context + 1)
        return bisect_right(contexts, memory, key=lambda context: size.footprint(context, kv).least)


def kv_bytes(spec: ModelSpec, context: int, kv: KvType) -> int:
    """With the recurrent layers' state."""
    return _state_bytes(spec) + _entries_bytes(spec, kv, lambda window: slot_limit(window, context, DEFAULT_CHUNK))


def draft_cache_bytes(spec: ModelSpec, context: int) -> int:
    """The budget of a draft model's prefix cache."""
    return context * token_bytes(spec, "f16") + DRAFT_CHECKPOINTS * checkpoint_bytes(spec, context, "f16")


def token_bytes(spec: ModelSpec, kv: KvType) -> int:
    """Of the global layers."""
    return _entries_bytes(spec, kv, lambda window: window is None)


def checkpoint_bytes(spec: ModelSpec, context: int, kv: KvType) -> int:
    rings = _entries_bytes(spec, kv, lambda window: min(context, window + SPARE_ROWS) if window else 0)
    return rings + _state_bytes(spec)


def _state_bytes(spec: ModelSpec) -> int:
    return sum(4 * prod(shape) for mixer in spec.recurrent_layers.values() for shape in mixer.state_shapes)


def _entries_bytes(spec: ModelSpec, kv: KvType, tokens_of_window: Callable[[int | None], int]) -> int:
    entry_bytes = FORMATS[kv.upper()].entry_bytes
    return sum(
        2 * owner.kv_heads * tokens_of_window(owner.window) * entry_bytes(owner.head_size)
        for owner in spec.kv_owners.values()
    )


def _scratch_bytes(spec: ModelSpec, chunk: int) -> int:
    """The values that are alive together in the widest of the layers that a whole chunk passes through."""
    layers = spec.layers[: spec.last_stateful_layer + 1]
    widest = max(3 * (layer.feed_forward.size + _mixer_width(layer.mixer)) for layer in layers)
    return 4 * chunk * (widest + 5 * spec.width + 4 * len(spec.layers) * spec.per_layer_width)


def _mixer_width(mixer: Mixer) -> int:
    return mixer.heads * mixer.head_size if isinstance(mixer, Attention) else mixer.channels
