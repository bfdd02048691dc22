"""What `eco` and `fast` allow, and the memory of which was chosen."""

import logging
from typing import Literal

from pydantic import BaseModel, ValidationError

from boards.sysfs import MAX_CPU
from common.errors import UserError
from common.files import write_private
from edge.settings import Settings
from npu.executor import Executor, Mode
from power.control.governor import Throttle
from power.health.thermal import hottest
from power.readings import Sensors

log = logging.getLogger(__name__)
MODE_FILE = "mode.json"


class StoredMode(BaseModel):
    format_version: Literal[1] = 1
    mode: Mode
    instead_of: Mode | None  # the setting at that time


def limits_of(settings: Settings, executor: Executor) -> Throttle:
    threads, budgets = executor.use_threads(MAX_CPU), [settings.max_watts]
    if settings.mode == "eco":
        threads = executor.use_threads(settings.eco_threads or (threads + 1) // 2)
        budgets.append(settings.eco_watts)
    return Throttle(threads, min(filter(None, budgets), default=None), settings.max_celsius)


def check_limits_can_be_held(settings: Settings, sensors: Sensors) -> None:
    if (settings.max_watts or settings.eco_watts) and not (sensors.monitor or sensors.estimate):
        raise UserError("a watt budget needs a meter, and this board has none; set `meter`, or a calibration")
    if settings.max_celsius and hottest(settings.sysfs_root) is None:
        raise UserError("max_celsius needs a temperature sensor, and this board has none; remove the setting")


def with_chosen_mode(settings: Settings) -> Settings:
    """A mode that was chosen over MQTT lasts until the setting is changed."""
    try:
        choice = StoredMode.model_validate_json((settings.state_dir / MODE_FILE).read_bytes())
    except (OSError, ValidationError):
        return settings
    return settings.model_copy(update={"mode": choice.mode}) if choice.instead_of == settings.mode else settings


def remember_mode(settings: Settings, mode: Mode) -> None:
    try:
        choice = StoredMode(mode=mode, instead_of=settings.mode)
        write_private(settings.state_dir / MODE_FILE, [choice.model_dump_json().encode()])
    except OSError as error:
        log.warning("cannot save the mode in %s: %s", settings.state_dir, error.strerror)
