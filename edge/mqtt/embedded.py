"""Runs the built-in broker inside this process, for trying things out on one machine."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from common.errors import UserError
from edge.mqtt.builtin.connection import Connection
from edge.mqtt.builtin.router import Router


@contextmanager
def embedded_broker(port: int = 0) -> Iterator[str]:
    """Yields its address, on loopback."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UserError(f"the built-in broker cannot have port {port}: {error.strerror}; give builtin:PORT") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit that
    url, loop, stopping = f"mqtt://127.0.0.1:{listener.getsockname()[1]}", asyncio.new_event_loop(), asyncio.Event()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # at its end it cancels the connections
            runner.run(_serve(listener, stopping))

    thread = threading.Thread(target=run, name="broker", daemon=True)
    thread.start()
    try:
        yield url
    finally:
        loop.call_soon_threadsafe(stopping.set)
        thread.join()


async def _serve(listener: socket.socket, stopping: asyncio.Event) -> None:
    router, connections = Router(), set[asyncio.Task[None]]()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(task := asyncio.create_task(Connection(router, reader, writer).serve()))
        task.add_done_callback(connections.discard)

    server = await asyncio.start_server(accept, sock=listener)
    await stopping.wait()
    server.close()
