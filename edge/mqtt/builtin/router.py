"""Holds the sessions and the retained messages, and passes each message to those who subscribed to it."""

import time
from collections import Counter, defaultdict
from dataclasses import replace

from paho.mqtt.client import topic_matches_sub

from edge.mqtt.builtin.session import Publication, Session, Subscription

SHARED = "$share/"


class Router:
    def __init__(self) -> None:
        self._sessions: dict[str, Session] = {}
        self._retained: dict[str, Publication] = {}
        self._turns: Counter[str] = Counter()  # of each shared subscription

    def find(self, client_id: str) -> Session | None:
        self._drop_ended()
        return self._sessions.get(client_id)

    def begin(self, client_id: str) -> Session:
        session = self._sessions[client_id] = Session()
        return session

    def publish(self, message: Publication, sender: Session | None) -> None:
        if message.retain and message.payload:
            self._retained[message.topic] = message
        elif message.retain:
            self._retained.pop(message.topic, None)
        self._drop_ended()
        groups: defaultdict[str, list[Session]] = defaultdict(list)
        for session in self._sessions.values():
            own = []
            for pattern, subscription in session.subscriptions.items():
                if topic_matches_sub(_unshared(pattern), message.topic):
                    if pattern.startswith(SHARED):
                        groups[pattern].append(session)
                    elif not (subscription.skips_own and session is sender):
                        own.append(subscription)
            if own:
                session.deliver(_as_subscribed(message, own))
        for pattern, members in groups.items():
            chosen = members[self._turns[pattern] % len(members)]
            self._turns[pattern] += 1
            chosen.deliver(_as_subscribed(message, [chosen.subscriptions[pattern]]))

    def replay(self, session: Session, pattern: str) -> None:
        """What is retained for a new subscription."""
        for message in self._retained.values():
            if not pattern.startswith(SHARED) and topic_matches_sub(pattern, message.topic):
                session.deliver(replace(_as_subscribed(message, [session.subscriptions[pattern]]), retain=True))

    def _drop_ended(self) -> None:
        now = time.monotonic()
        self._sessions = {name: session for name, session in self._sessions.items() if session.ends_at > now}


def is_topic(topic: str) -> bool:
    return bool(topic) and "#" not in topic and "+" not in topic


def is_pattern(pattern: str) -> bool:
    *levels, last = _unshared(pattern).split("/")
    is_sound = all(level in ("", "+") or is_topic(level) for level in levels)
    return is_sound and bool(levels or last) and (last in ("", "+", "#") or is_topic(last))


def _unshared(pattern: str) -> str:
    return pattern.removeprefix(SHARED).partition("/")[2] if pattern.startswith(SHARED) else pattern


def _as_subscribed(message: Publication, subscriptions: list[Subscription]) -> Publication:
    identifiers = [identifier for each in subscriptions for identifier in each.identifiers]
    return replace(
        message,
        qos=min(message.qos, max(each.qos for each in subscriptions)),
        retain=message.retain and any(each.keeps_retain_flag for each in subscriptions),
        properties=message.properties | ({"SubscriptionIdentifier": identifiers} if identifiers else {}),
    )
