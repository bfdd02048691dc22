"""Sizes the memory that may be filled beyond the model's own: the prefix cache, suspended sequences, an NPU."""

import math
from dataclasses import dataclass, replace

from boards.memory import usable_memory
from edge.engine.contents import TOKEN_BYTES
from edge.settings import Settings
from npu.bundle.reader import Bundle
from npu.executor import MAX_NPU_DOMAINS
from npu.footprint import ModelSize, checkpoint_bytes, token_bytes
from npu.sharing import NpuUse
from npu.spec import ModelSpec

LEAST_PREFIX_CACHE = 512_000_000
CACHED_CHECKPOINTS, SUSPENDED_CHECKPOINTS = 12, 4
OVERHEAD_BYTES = 1_000_000  # the objects around the arrays
LEAST_PREFIX_FOLDER = 4_000_000_000  # so that trying a small model does not displace a large one's files
NPU_BEFORE_EXPERTS = 2 << 30  # what an NPU may take even though more experts are then read from disk
SUSPENDED_SHARE = 0.25  # of the memory, when there is too little for both


@dataclass(frozen=True)
class Budgets:
    """In bytes. They are limits, and cost nothing until they are used."""

    prefix_cache: int
    suspended: int
    prefix_folder: int  # on disk, for all bundles together

    @classmethod
    def wanted(cls, spec: ModelSpec, context: int, settings: Settings) -> "Budgets":
        """By default each holds a full context, so any prefix can be cached and any answer suspended."""
        full = context * (token_bytes(spec, settings.kv) + TOKEN_BYTES) + OVERHEAD_BYTES
        checkpoint = checkpoint_bytes(spec, context, settings.kv)
        prefix_cache = _bytes(settings.prefix_cache_mb, max(LEAST_PREFIX_CACHE, full + CACHED_CHECKPOINTS * checkpoint))
        suspended = _bytes(settings.suspended_mb, full + SUSPENDED_CHECKPOINTS * checkpoint)
        return cls(prefix_cache, suspended, _bytes(settings.prefix_cache_mb, max(LEAST_PREFIX_FOLDER, prefix_cache)))

    @property
    def total(self) -> int:
        return self.prefix_cache + self.suspended

    def within(self, memory: int) -> "Budgets":
        memory = max(0, memory)
        prefix_cache = min(self.prefix_cache, memory - min(self.suspended, int(memory * SUSPENDED_SHARE)))
        return replace(self, prefix_cache=prefix_cache, suspended=min(self.suspended, memory - prefix_cache))


def fitted(size: ModelSize, settings: Settings, context: int, memory: int | None) -> ModelSize:
    """As the settings use it. A Rockchip NPU gets the memory that is left once the prefix cache has its usual size."""
    # Programs that use different domains at once can hang a board, and `npu_cores` says that there is another.
    domains = settings.npu_domains or (1 if settings.npu_cores else MAX_NPU_DOMAINS)
    size = replace(size, use=NpuUse(settings.mode or "fast", settings.device, domains=domains))
    if settings.npu_mb is not None or memory is None or not size.offloads:
        return size.with_npu_memory(None if settings.npu_mb is None else _bytes(settings.npu_mb, 0))
    budgets = Budgets.wanted(size.spec, context, settings)
    usual = Budgets.wanted(size.spec, context, settings.model_copy(update={"prefix_cache_mb": None}))
    prefix_cache = min(budgets.prefix_cache, usual.prefix_cache)
    suspended = min(budgets.suspended, math.ceil(prefix_cache * SUSPENDED_SHARE / (1 - SUSPENDED_SHARE)))
    on_cpu = replace(size, offloads=()).footprint(context, settings.kv)
    left = max(0, memory - on_cpu.least - prefix_cache - suspended)
    return size.with_npu_memory(max(left - on_cpu.experts, min(left, NPU_BEFORE_EXPERTS)))


def size_here(bundle: Bundle, settings: Settings) -> ModelSize:
    """On this machine, with the devices that it has."""
    size, root = ModelSize.of(bundle), settings.sysfs_root
    settings = settings.model_copy(update={"device": size.target.resolved(settings.device, root)})
    return fitted(size, settings, settings.context or bundle.manifest.context, usable_memory(root))


def _bytes(megabytes: float | None, default: int) -> int:
    return default if megabytes is None else int(megabytes * 1e6)
