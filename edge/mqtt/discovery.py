"""Describes the daemon to Home Assistant, as one device."""

import json
from importlib import metadata
from typing import NamedTuple

from edge.mqtt.topics import Topics

# What a person types stays a prompt, even if it looks like JSON.
AS_PROMPT = '{{ {"prompt": value} | tojson }}'


class Sensor(NamedTuple):
    field: str  # of the telemetry message
    name: str
    unit_of_measurement: str | None = None
    device_class: str | None = None
    state_class: str = "measurement"
    entity_category: str | None = None
    is_usual: bool = True  # else its owner has to enable it


SENSORS = (
    Sensor("power_w", "Power", "W", "power"),
    Sensor("energy_kwh", "Energy", "kWh", "energy", "total_increasing"),
    Sensor("temperature_c", "Temperature", "°C", "temperature"),
    Sensor("estimated_power_w", "Estimated power", "W", "power", is_usual=False),
    Sensor("npu_load", "NPU load", "%", entity_category="diagnostic", is_usual=False),
    Sensor("pace", "Pace", entity_category="diagnostic"),
    Sensor("decode_tokens_per_s", "Speed", "tokens/s"),
    Sensor("prompt_tokens_per_s", "Prompt speed", "tokens/s", entity_category="diagnostic"),
    Sensor("queue", "Queue"),
    Sensor("cache_tokens", "Cache", "tokens", entity_category="diagnostic"),
    Sensor("prefix_cache_bytes", "Prefix cache", "B", "data_size", entity_category="diagnostic"),
)


def config_topic(prefix: str, node: str) -> str:
    return f"{prefix}/device/edgellm_{node}/config"


def birth_topic(prefix: str) -> str:
    return f"{prefix}/status"


def device_config(node: str, model: str) -> str:
    topics, version = Topics(node), metadata.version("edgellm")
    asking = {"command_topic": topics("prompt"), "command_template": AS_PROMPT}
    components: dict[str, dict[str, object]] = {
        sensor.field: {
            "platform": "sensor",
            "state_topic": topics("telemetry"),
            "value_template": f"{{{{ value_json.{sensor.field} }}}}",
            **{key: value for key, value in sensor._asdict().items() if value and key not in ("field", "is_usual")},
            "enabled_by_default": sensor.is_usual,
        }
        for sensor in SENSORS
    }
    components |= {
        "prompt": {"platform": "text", "name": "Prompt", **asking},
        "ask": {"platform": "notify", "name": "Ask", **asking},
        # An event's attributes hold an answer of any length; a sensor's state ends at 255 characters.
        "reply": {
            "platform": "event",
            "name": "Reply",
            "state_topic": topics("reply"),
            "event_types": ["done", "error"],
        },
        "cancel": {"platform": "button", "name": "Cancel", "command_topic": topics("cancel")},
        "mode": {
            "platform": "select",
            "name": "Mode",
            "command_topic": topics("mode/set"),
            "state_topic": topics("mode"),
            "options": ["eco", "fast"],
        },
    }
    return json.dumps(
        {
            "device": {
                "identifiers": [f"edgellm_{node}"],
                "name": f"edgellm {node}",
                "model": model,
                "sw_version": version,
            },
            "origin": {"name": "edgellm", "sw_version": version},
            "availability_topic": topics("status"),
            "qos": 1,
            "components": {key: {**each, "unique_id": f"edgellm_{node}_{key}"} for key, each in components.items()},
        }
    )
