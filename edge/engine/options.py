"""The engine's share of the settings."""

from dataclasses import dataclass, field

from edge.api.request import DEFAULT_MAX_TOKENS
from npu.bundle.sampling import SamplingDefaults


@dataclass(frozen=True)
class EngineOptions:
    max_tokens: int = DEFAULT_MAX_TOKENS
    sampling: SamplingDefaults = field(default_factory=SamplingDefaults)  # for what a request leaves unset
    prefix_cache_bytes: int = 0
    suspended_bytes: int = 0
    least_shifted: int | None = None  # None: only exact reuse
    volatile_lines: tuple[str, ...] = ()
    drafts: bool = False
