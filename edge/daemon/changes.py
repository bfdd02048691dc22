"""Reloads and changes of mode. Any thread asks for one, and the worker makes it between two answers."""

import logging
from collections import deque
from collections.abc import Callable

from common.errors import UserError
from edge.daemon import modes
from edge.daemon.keeper import ModelKeeper, ModelLost
from edge.daemon.model import MODEL_SETTINGS, Candidate
from edge.daemon.systemd import Notifier
from edge.settings import Settings
from npu.executor import Mode
from power.control.governor import Governor
from power.readings import Sensors

log = logging.getLogger(__name__)
RELOADED_SETTINGS = {*MODEL_SETTINGS, "bundle", "warm", "mode", "max_watts", "max_celsius", "eco_watts", "eco_threads"}
LOAD_SECONDS = 3600.0  # hashing, compiling and checking a model, from an SD card


class Wishes:
    """Of several wishes for a mode, the last counts."""

    def __init__(self) -> None:
        self.reload = False
        self.modes: deque[Mode] = deque(maxlen=1)

    def __bool__(self) -> bool:
        return self.reload or bool(self.modes)


class Changes:
    def __init__(
        self,
        settings: Settings,
        read_settings: Callable[[], Settings],
        wishes: Wishes,
        sensors: Sensors,
        governor: Governor,
        notifier: Notifier,
    ) -> None:
        """Loads the first model."""
        self.wishes = wishes
        self._written = settings  # as the owner gave them
        self._read_settings = read_settings
        self._sensors = sensors
        self._governor = governor
        self._notifier = notifier
        modes.check_limits_can_be_held(settings, sensors)
        with notifier.extending("Loading the model", LOAD_SECONDS), sensors.at_work():
            self.keeper = ModelKeeper.start(modes.with_chosen_mode(settings))
        self._set_limits()

    @property
    def status(self) -> str:
        return f"Serving {self.keeper.served.bundle.manifest.source.name} as {self._written.node}"

    def make(self) -> None:
        outcome = ""
        self._notifier.send("RELOADING=1")
        try:
            with self._notifier.extending("Changing the settings", LOAD_SECONDS), self._sensors.at_work():
                if self.wishes.reload:
                    self.wishes.reload = False
                    self._reload()
                elif self.wishes.modes:
                    self._set_mode(self.wishes.modes.pop())
        except ModelLost:
            raise
        except (UserError, OSError) as error:
            log.error("nothing was changed: %s", error)
            outcome = f"; the last change failed: {error}"
        self._set_limits()
        self._notifier.send("READY=1", status=self.status + outcome)

    def _reload(self) -> None:
        read = self._read_settings()
        settings = self._written.model_copy(update={name: getattr(read, name) for name in RELOADED_SETTINGS})
        modes.check_limits_can_be_held(settings, self._sensors)
        self.keeper.change_to(Candidate.of(modes.with_chosen_mode(settings)))
        self._written = settings
        if unchanged := [name for name, value in read if value != getattr(settings, name)]:
            log.warning("these settings change only with a restart: %s", ", ".join(unchanged))
        log.info("reloaded; serving %s", self.keeper.served.bundle.manifest.source.name)

    def _set_mode(self, mode: Mode) -> None:
        if mode != (self.keeper.served.settings.mode or "fast"):
            self.keeper.change_to(self.keeper.served.in_mode(mode))
            modes.remember_mode(self._written, mode)
            log.info("the mode is now %s", mode)

    def _set_limits(self) -> None:
        assert self.keeper.model
        self._governor.set_limits(modes.limits_of(self.keeper.served.settings, self.keeper.model.engine.executor))
