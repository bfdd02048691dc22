"""A model that has been checked, loaded and heard to answer."""

import functools
from dataclasses import dataclass, replace

from common.errors import UserError
from edge.api.request import Request
from edge.daemon.admission import fitted
from edge.daemon.integrity import verify_once
from edge.daemon.proving import prove_once
from edge.daemon.warmth import Warmth, read_warm_prompt
from edge.engine.loading import load_engine
from edge.settings import Settings
from npu.bundle.reader import Bundle, open_bundle
from npu.executor import Mode

PROOF = Request(prompt="Hello", max_tokens=2, temperature=0)
MODEL_SETTINGS = (
    "board", "threads", "cores", "context", "device", "fallback_device", "kv", "max_tokens", "prefix_cache_mb", "reuse",
    "shift_min_tokens", "volatile_lines", "save_conversations", "draft",
)  # fmt: skip


@dataclass(frozen=True)
class Candidate:
    """All that can be checked without loading has been."""

    bundle: Bundle
    settings: Settings
    warm_prompts: list[Request]

    @classmethod
    def of(cls, settings: Settings) -> "Candidate":
        if settings.bundle is None:
            raise UserError("no model to serve; name a bundle, or set `bundle` in the settings")
        prompts = [read_warm_prompt(path) for path in settings.warm]
        # A link may later point to another bundle, and this one must still be found.
        bundle = open_bundle(settings.bundle.resolve() if settings.bundle.is_symlink() else settings.bundle)
        settings = fitted(bundle, settings)
        verify_once(bundle, settings.state_dir)
        return cls(bundle, settings, prompts)

    @property
    def key(self) -> object:
        """Those with one key load the same engine. The mode matters only where it moves layers."""
        mode = self.settings.mode if self.bundle.manifest.offloads else None
        return self.bundle.identity, mode, self.warm_prompts, [getattr(self.settings, name) for name in MODEL_SETTINGS]

    def in_mode(self, mode: Mode) -> "Candidate":
        return replace(self, settings=fitted(self.bundle, self.settings.model_copy(update={"mode": mode})))

    def is_still_on_disk(self) -> bool:
        try:
            return open_bundle(self.bundle.folder).identity == self.bundle.identity
        except (UserError, OSError):
            return False


class Model:
    def __init__(self, candidate: Candidate) -> None:
        bundle, settings = candidate.bundle, candidate.settings
        self.engine = engine = load_engine(bundle, settings, vet=functools.partial(prove_once, bundle, settings))
        engine.answer(PROOF)  # nothing says "online" before a real token
        engine.context.reset()
        engine.context.store.clear()
        self.warmth = Warmth(settings, bundle, engine)
        self.warmth.restore(candidate.warm_prompts)
        self.warmth.save_if_due()
