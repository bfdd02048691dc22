"""Says what is wrong with the daemon, and why, for `/health`, the telemetry and the status page."""

from edge.api.telemetry import Condition
from edge.daemon.model_manager import ModelManager
from edge.mqtt.frontend import MqttFrontend
from edge.scheduler.queue import JobQueue


def conditions(jobs: JobQueue, models: ModelManager | None, mqtt: MqttFrontend | None) -> list[Condition]:
    """The gravest first; none while all is well."""
    if models is None:
        return [Condition("loading", "the model is being checked and loaded, and requests wait for it")]
    causes = [
        Condition("stopping", "the daemon was asked to stop" if jobs.is_closed else ""),
        Condition("stalled", "the model has made no step within stall_timeout" if jobs.is_stalled else ""),
        Condition("damaged", models.damage or ""),
        Condition("loading", "the settings are being changed, and requests wait" if models.is_changing else ""),
        Condition("broker_unreachable", (mqtt and mqtt.fault) or ""),
        Condition("replies_failing", (mqtt and mqtt.sending_fault) or ""),
        Condition("name_in_use", "another daemon has this node name; set `node`" if mqtt and mqtt.has_namesake else ""),
        Condition("fallen_back", models.fallback or ""),
    ]
    return [condition for condition in causes if condition.cause]
