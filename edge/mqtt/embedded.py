"""A broker inside this process, for trying things out on one machine: amqtt lacks MQTT 5 and much else."""

import asyncio
import logging
import socket
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from common.errors import UserError

PROTOCOL = "3.1.1"


@contextmanager
def embedded_broker(port: int = 0) -> Iterator[str]:
    """Yields its address, on loopback."""
    from amqtt.broker import Broker  # slow to import, and no other command needs it

    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
    except OSError as error:
        raise UserError(f"the built-in broker cannot have port {port}: {error.strerror}; give builtin:PORT") from error

    async def start() -> Any:
        with warnings.catch_warnings(action="ignore"):
            broker = Broker(
                {
                    "listeners": {"default": {"type": "tcp", "bind": address}},
                    "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
                }
            )
        await broker.start()
        return broker

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    broker = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield f"mqtt://{address}"
    finally:
        asyncio.run_coroutine_threadsafe(broker.shutdown(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
