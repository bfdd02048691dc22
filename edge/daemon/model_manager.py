"""Owns the served model's life: it checks, loads, warms and reloads it, and falls back so that one always serves."""

import functools
import gc
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from boards.affinity import affinities_restored_on_error
from boards.memory import usable_memory
from common.errors import UserError
from common.process import release_freed_memory
from edge.api.request import Request
from edge.daemon import modes
from edge.daemon.admission import Admission, admit
from edge.daemon.checks import self_test_once, verify_once
from edge.daemon.persistence import PrefixPersistence, read_warm_prompt
from edge.daemon.systemd import Notifier
from edge.engine.engine import Engine
from edge.runner.loading import load_runner
from edge.runner.runner import Runner
from edge.scheduler.scheduler import LOAD_SECONDS
from edge.settings import Settings
from npu.bundle.reader import Bundle, open_bundle
from npu.executor import Mode
from power.control.governor import Governor
from power.readings import Sensors

log = logging.getLogger(__name__)
SETTLE_SECONDS = 2.0  # without a write, after which a copy over the bundle is taken to have ended
FIRST_REQUEST = Request(prompt="Hello", max_tokens=2, temperature=0)
MODEL_SETTINGS = (
    "board", "threads", "cores", "context", "device", "fallback_device", "kv", "max_tokens", "prefix_cache_mb",
    "suspended_mb", "reuse", "shift_min_tokens", "volatile_lines", "save_conversations", "draft", "home",
    "home_examples", "record_house", "system", "temperature", "top_k", "top_p", "min_p", "repeat_penalty", "npu_cores",
    "npu_mb", "npu_domains", "rknn_library", "language", "home_confirm", "home_guarded", "home_blinds", "head",
    "image_tokens",
)  # fmt: skip
RELOADED_SETTINGS = {
    *MODEL_SETTINGS, "bundle", "warm", "mode", "max_watts", "max_celsius", "eco_watts", "eco_threads", "show_words",
}  # fmt: skip


class ModelLost(UserError):
    """Neither the new model nor the old one loads."""


class PendingChanges:
    """Any thread or signal handler may set them. Of several modes, the last counts."""

    def __init__(self) -> None:
        self.reload = False
        self.modes: deque[Mode] = deque(maxlen=1)


@dataclass(frozen=True)
class ModelConfig:
    """A bundle and its settings, checked as far as they can be without loading."""

    bundle: Bundle
    settings: Settings
    admission: Admission
    warm_prompts: list[Request]

    @classmethod
    def of(cls, settings: Settings) -> "ModelConfig":
        if settings.bundle is None:
            raise UserError("no model to serve; name a bundle, or set `bundle` in the settings")
        prompts = [read_warm_prompt(path) for path in settings.warm]
        # A link may later point to another bundle, and this one must still be found.
        bundle = open_bundle(settings.bundle.resolve() if settings.bundle.is_symlink() else settings.bundle)
        admission = admit(bundle, settings)
        verify_once(bundle, settings.state_dir)
        return cls(bundle, settings, admission, prompts)

    @property
    def name(self) -> str:
        return self.bundle.manifest.source.name

    @property
    def mode(self) -> Mode:
        return self.settings.mode or "fast"

    @property
    def engine_key(self) -> object:
        """Configurations with one key load the same engine. The mode matters only where it moves layers."""
        mode = self.settings.mode if self.bundle.manifest.offloads else None
        return self.bundle.identity, mode, self.warm_prompts, [getattr(self.settings, name) for name in MODEL_SETTINGS]

    def in_mode(self, mode: Mode) -> "ModelConfig":
        settings = self.settings.model_copy(update={"mode": mode})
        return replace(self, settings=settings, admission=admit(self.bundle, settings))

    def fits_beside(self, other: "ModelConfig") -> bool:
        return self.admission.nbytes + other.admission.nbytes <= (usable_memory(self.settings.sysfs_root) or 0)

    def is_still_on_disk(self) -> bool:
        try:
            return open_bundle(self.bundle.folder).identity == self.bundle.identity
        except (UserError, OSError):
            return False


class LoadedModel(NamedTuple):
    runner: Runner
    persistence: PrefixPersistence


class ModelManager:
    """Any thread may read its properties. After its creation only the scheduler's thread calls its methods."""

    def __init__(
        self,
        settings: Settings,
        read_settings: Callable[[], Settings],
        pending: PendingChanges,
        sensors: Sensors,
        governor: Governor,
        notifier: Notifier,
        on_change: Callable[[], None],
    ) -> None:
        """Loads the first model."""
        self.loaded: LoadedModel | None = None  # only during a change
        self.is_changing = False
        self._change_faults: dict[str, str] = {}  # of the last "reload" and the last "mode", where it failed
        self._bundle_fault: str | None = None  # why the fallback bundle serves
        self._repair_tried_for: float | None = None
        self._written = settings  # as the owner gave them
        self._read_settings = read_settings
        self._pending = pending
        self.sensors = sensors
        self._governor = governor
        self._notifier = notifier
        self._on_change = on_change
        modes.check_limits_can_be_held(settings, sensors)
        with notifier.extending("Loading the model", LOAD_SECONDS), sensors.at_work():
            self.config = self._load_first(modes.with_chosen_mode(settings))
        self._set_limits()

    @property
    def runner(self) -> Runner:
        assert self.loaded
        return self.loaded.runner

    @property
    def engine(self) -> Engine:
        return self.runner.engine

    @property
    def status(self) -> str:
        return f"Serving {self.config.name} as {self._written.node}"

    @property
    def damage(self) -> str | None:
        """Why the loaded weights can no longer be trusted."""
        watch = loaded.runner.engine.watch if (loaded := self.loaded) else None
        return watch.damage if watch else None

    @property
    def fallback(self) -> str | None:
        """Why another bundle or device serves than the one that was asked for."""
        if not (loaded := self.loaded) or self._bundle_fault:
            return self._bundle_fault
        executor, sight = loaded.runner.engine.executor, loaded.runner.engine.sight
        if sight and sight.encoder.fault and not executor.fault:
            return f"the CPU encodes the pictures, because {sight.encoder.fault}"
        return f"{executor.device} serves, because {executor.fault}" if executor.fault else None

    @property
    def change_fault(self) -> str | None:
        """Why a change was not made. It stands until one of its kind succeeds."""
        return "; ".join(list(self._change_faults.values())) or None

    @property
    def has_pending_change(self) -> bool:
        return self._pending.reload or bool(self._pending.modes) or self._is_repair_due()

    def apply_change(self) -> None:
        self.is_changing, kind = True, "mode" if self._pending.modes and not self._pending.reload else "reload"
        self._change_faults.pop(kind, None)
        self._notifier.send("RELOADING=1")
        try:
            with self._notifier.extending("Changing the settings", LOAD_SECONDS), self.sensors.at_work():
                if kind == "mode":
                    self._set_mode(self._pending.modes.pop())
                else:
                    self._pending.reload = False
                    self._repair_tried_for = self.engine.watch.last_change() if self.engine.watch else None
                    self._reload()
        except ModelLost:
            raise
        except (UserError, OSError) as error:
            log.error("nothing was changed: %s", error)
            self._change_faults[kind] = str(error)
        self._set_limits()
        self.is_changing = False
        outcome = f"; the last change failed: {self.change_fault}" if self.change_fault else ""
        self._notifier.send("READY=1", status=self.status + outcome)
        self._on_change()

    def housekeep(self) -> None:
        self.save_if_due()
        release_freed_memory()

    def save_if_due(self) -> None:
        if self.loaded:
            self.loaded.persistence.save_if_due()

    def end_conversation(self, name: str) -> bool:
        assert self.loaded
        return self.loaded.persistence.end_conversation(name)

    def save(self) -> None:
        if self.loaded:
            self.loaded.persistence.save_all()

    def change_to(self, config: ModelConfig) -> None:
        """Raises UserError if the old model stays."""
        if config.engine_key != self.config.engine_key or self.damage:
            self.save()
            conversations = self.runner.conversations
            is_on_cpu = self.engine.executor.driver is None  # an NPU has room for one model
            fault = self._try(config) if is_on_cpu and config.fits_beside(self.config) else self._try_instead(config)
            self.runner.conversations = conversations
            gc.collect()
            if fault:
                raise UserError(fault)
        self.config = config

    def _is_repair_due(self) -> bool:
        """Overwritten files are loaded again once they have settled, and tried only once as they then are."""
        if not (self.damage and self.engine.watch):
            return False
        changed = self.engine.watch.last_change()
        return changed != self._repair_tried_for and abs(time.time() - changed) >= SETTLE_SECONDS

    def _load_first(self, settings: Settings) -> ModelConfig:
        """A bundle that a reload has refused is still the one that is named when the board next boots."""
        try:
            return self._load(ModelConfig.of(settings))
        except UserError as error:
            if not (settings.fallback_bundle and settings.fallback_bundle.exists()):
                raise
            self._bundle_fault = f"serving {settings.fallback_bundle} instead: {error}"
            log.error("%s", self._bundle_fault)
        gc.collect()
        return self._load(ModelConfig.of(settings.model_copy(update={"bundle": settings.fallback_bundle})))

    def _load(self, config: ModelConfig) -> ModelConfig:
        bundle, settings, budgets = config.bundle, config.settings, config.admission.budgets
        with affinities_restored_on_error():
            runner = load_runner(bundle, settings, budgets, vet=functools.partial(self_test_once, bundle, settings))
            runner.answer(FIRST_REQUEST)  # nothing says "online" before a real token
            runner.engine.live.reset()
            runner.engine.live.cache.clear()
            persistence = PrefixPersistence(settings, bundle, runner, budgets.prefix_folder)
            persistence.restore(config.warm_prompts)
            persistence.save_if_due()
        self.loaded = LoadedModel(runner, persistence)
        return config

    def _try(self, config: ModelConfig) -> str | None:
        """A fault is returned as text, since its traceback would keep the failed model in memory."""
        try:
            self._load(config)
        except Exception as error:
            return str(error) if isinstance(error, UserError) else repr(error)
        return None

    def _try_instead(self, config: ModelConfig) -> str | None:
        """Unloads the old model first, and loads it again if the new one fails."""
        can_go_back = not self.damage
        if can_go_back and not self.config.is_still_on_disk():
            raise UserError(
                "both models cannot be loaded at once, and the old one's files are gone, so it could not be restored; "
                "restart the daemon, or give each bundle a folder of its own"
            )
        self.loaded = None
        gc.collect()
        if fault := self._try(config):
            if not can_go_back:
                raise ModelLost(f"{fault}; and the old model's files were overwritten")
            log.warning("restoring %s", self.config.name)
            gc.collect()
            if second_fault := self._try(self.config):
                raise ModelLost(f"{fault}; and the old model no longer loads: {second_fault}")
        return fault

    def _reload(self) -> None:
        read = self._read_settings()
        settings = self._written.model_copy(update={name: getattr(read, name) for name in RELOADED_SETTINGS})
        modes.check_limits_can_be_held(settings, self.sensors)
        self.change_to(ModelConfig.of(modes.with_chosen_mode(settings)))
        self._written, self._bundle_fault, self._change_faults = settings, None, {}
        if unchanged := [name for name, value in read if value != getattr(settings, name)]:
            log.warning("these settings change only with a restart: %s", ", ".join(unchanged))
        log.info("reloaded; serving %s", self.config.name)

    def _set_mode(self, mode: Mode) -> None:
        if mode != self.config.mode:
            if damage := self.damage:  # only a reload hashes the files again
                raise UserError(damage)
            self.change_to(self.config.in_mode(mode))
            modes.remember_mode(self._written, mode)
            log.info("the mode is now %s", mode)

    def _set_limits(self) -> None:
        self._governor.set_limits(modes.limits_of(self.config.settings, self.engine.executor))
