"""The topics, and which of them a reply may go to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from edge.api.errors import RequestError

ROOT = "edgellm"
ONLINE, OFFLINE = "online", "offline"
MAX_TOPIC_LENGTH = 1024
MAX_TOPIC_LEVELS = 32
# Of any node or group: a reply there would be run, or taken for the node's state.
RESERVED = re.compile(
    rf"{ROOT}/(group/)?[^/]*/(prompt|cancel|conversation/end|mode/set|mode|status|telemetry|instance)"
)


@dataclass(frozen=True)
class Topics:
    node: str

    @classmethod
    def of_group(cls, group: str) -> "Topics":
        return cls(f"group/{group}")

    def __call__(self, name: str) -> str:
        return f"{ROOT}/{self.node}/{name}"


def check_reply_topic(topic: str, prefixes: Sequence[str]) -> None:
    """Otherwise anyone who may ask could make the daemon publish to a door lock."""
    is_oversized = len(topic) > MAX_TOPIC_LENGTH or topic.count("/") >= MAX_TOPIC_LEVELS
    if not topic or is_oversized or not topic.isprintable() or "#" in topic or "+" in topic:  # a broker would hang up
        fault = "is not a topic that can be published to"
    elif not any(topic.startswith(prefix) for prefix in prefixes):
        fault = f"is not under {' or '.join(prefixes) or 'an allowed prefix'} (the reply_prefixes setting)"
    elif RESERVED.fullmatch(topic):
        fault = "is an input or state topic"
    else:
        return
    raise RequestError("invalid_request", f"the reply topic {topic!r:.100} {fault}; choose another")
