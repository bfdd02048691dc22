"""Sizes the memory that the engine may fill beyond the model's own: the prefix cache and suspended sequences."""

from dataclasses import dataclass, replace

from edge.engine.contents import TOKEN_BYTES
from edge.settings import Settings
from npu.footprint import checkpoint_bytes, token_bytes
from npu.spec import ModelSpec

LEAST_PREFIX_CACHE = 512_000_000
CACHED_CHECKPOINTS, SUSPENDED_CHECKPOINTS = 12, 4
OVERHEAD_BYTES = 1_000_000  # the objects around the arrays
LEAST_PREFIX_FOLDER = 4_000_000_000  # so that trying a small model does not displace a large one's files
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


def _bytes(megabytes: float | None, default: int) -> int:
    return default if megabytes is None else int(megabytes * 1e6)
