"""Says what is wrong with the daemon, and why, for `/health`, the telemetry and the status page."""

from edge.api.telemetry import Condition
from edge.daemon.model_manager import ModelManager
from edge.mqtt.frontend import MqttFrontend
from edge.scheduler.queue import JobQueue
from edge.settings import Settings
from power.health.thermal import hottest
from power.meters.selection import meter_address
from power.readings import Sensors

HOT_CELSIUS = 85  # Rockchip's and Raspberry Pi's processors are slowed down by then


def conditions(jobs: JobQueue, models: ModelManager | None, mqtt: MqttFrontend | None) -> list[Condition]:
    """The gravest first; none while all is well."""
    if models is None:
        return [Condition("loading", "the model is being checked and loaded, and requests wait for it")]
    settings = models.config.settings
    causes = [
        Condition("stopping", "the daemon was asked to stop" if jobs.is_closed else ""),
        Condition("stalled", _stall(jobs)),
        Condition("damaged", models.damage or ""),
        Condition("loading", "the settings are being changed, and requests wait" if models.is_changing else ""),
        Condition("change_failed", _failed_change(models)),
        Condition("broker_unreachable", (mqtt and mqtt.fault) or ""),
        Condition("replies_failing", (mqtt and mqtt.sending_fault) or ""),
        Condition(
            "name_in_use", "another daemon has this node name; set `node`" if mqtt and mqtt.has_name_conflict else ""
        ),
        Condition("fallen_back", models.fallback or ""),
        Condition("hot", _heat(settings)),
        Condition("meter_failing", _meter_fault(models.sensors, settings)),
    ]
    return [condition for condition in causes if condition.cause]


def _stall(jobs: JobQueue) -> str:
    remedy = "Restart the daemon, as systemd does by itself; if a step is only slow, raise `stall_timeout`"
    return f"the model has made no step for {jobs.seconds_without_progress:.0f} s. {remedy}" if jobs.is_stalled else ""


def _failed_change(models: ModelManager) -> str:
    fault = models.change_fault
    return f"{fault}. {models.config.name} serves on, with the settings from before" if fault else ""


def _heat(settings: Settings) -> str:
    if (celsius := hottest(settings.sysfs_root) or 0) < HOT_CELSIUS:
        return ""
    remedy = "lower `max_celsius`" if settings.max_celsius else "set `max_celsius`"
    return f"the board is at {celsius:.0f} °C; cool it better, or {remedy}"


def _meter_fault(sensors: Sensors, settings: Settings) -> str:
    """One that was only found on the board, and has never been read, is not missed."""
    monitor = sensors.monitor
    if not monitor or monitor.power() or not (monitor.joules or meter_address(settings.meter).kind != "auto"):
        return ""
    return sensors.why_no_power() if monitor.meter.why_silent() else ""
