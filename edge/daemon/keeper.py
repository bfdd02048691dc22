"""Holds the model that is served, and changes it without ever being left with none."""

import gc
import logging

from boards.affinity import affinities_restored_on_error
from common.errors import UserError
from edge.daemon.admission import fit_together
from edge.daemon.model import Candidate, Model
from edge.settings import Settings

log = logging.getLogger(__name__)


class ModelLost(UserError):
    """Neither the new model nor the old one loads."""


class ModelKeeper:
    def __init__(self, candidate: Candidate) -> None:
        self.served = candidate
        self.model: Model | None = Model(candidate)  # None only during a change

    @classmethod
    def start(cls, settings: Settings) -> "ModelKeeper":
        """A bundle that a reload has refused is still the one that is named when the board next boots."""
        try:
            with affinities_restored_on_error():
                return cls(Candidate.of(settings))
        except UserError as error:
            if not (settings.fallback_bundle and settings.fallback_bundle.exists()):
                raise
            log.error("serving %s instead: %s", settings.fallback_bundle, str(error))
        gc.collect()
        return cls(Candidate.of(settings.model_copy(update={"bundle": settings.fallback_bundle})))

    def change_to(self, candidate: Candidate) -> None:
        """Raises UserError if the old model stays."""
        assert self.model
        old, conversations = self.served, self.model.engine.conversations
        if candidate.key != old.key:
            self.model.warmth.save_all()
            is_on_cpu = self.model.engine.executor.driver is None  # an NPU has room for one
            if is_on_cpu and fit_together((old.bundle, old.settings), (candidate.bundle, candidate.settings)):
                fault = self._load(candidate)
            else:
                fault = self._load_instead(candidate)
            self.model.engine.conversations = conversations
            gc.collect()
            if fault:
                raise UserError(fault)
        self.served = candidate

    def _load_instead(self, candidate: Candidate) -> str | None:
        if not self.served.is_still_on_disk():
            raise UserError(
                "both models cannot be loaded at once, and the old one's files are gone, so it could not be restored; "
                "restart the daemon, or give each bundle a folder of its own"
            )
        self.model = None
        gc.collect()
        if fault := self._load(candidate):
            log.warning("restoring %s", self.served.bundle.manifest.source.name)
            gc.collect()
            if second_fault := self._load(self.served):
                raise ModelLost(f"{fault}; and the old model no longer loads: {second_fault}")
        return fault

    def _load(self, candidate: Candidate) -> str | None:
        """A fault is returned as text, since its traceback would keep the failed model in memory."""
        try:
            with affinities_restored_on_error():
                self.model = Model(candidate)
        except Exception as error:
            return str(error) if isinstance(error, UserError) else repr(error)
        return None
