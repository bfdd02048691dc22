"""Runs `python -m edge` in forks of a process that has made its imports and read English, which take seconds.

A fork has its own arguments, variables, folder, cores and standard streams, and ends as any interpreter does.
"""

import atexit
import contextlib
import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from edge.home.cues import prepare_cues
from edge.home.language import FALLBACK, load_language

READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG")  # so a fork cannot have other values of these
_first_variables = dict(os.environ)
_idle_servers = []


def can_fork(variables):
    """Never in a benchmark, which may measure the process."""
    changed = variables.items() ^ _first_variables.items()
    return "PYTEST_VERSION" in os.environ and not any(name.startswith(READ_AT_START) for name, _ in changed)


class Fork:
    """As `subprocess.Popen`, with paths for the streams. It has a server to itself until it is seen to have ended."""

    def __init__(self, arguments, env, cwd=".", stdin=os.devnull, stdout=os.devnull, stderr=os.devnull):
        self._server = _idle_servers.pop() if _idle_servers else _start_server()
        self.args, self.returncode = [*map(str, arguments)], None
        self._server.send(
            (self.args, dict(env), Path(cwd).absolute(), os.sched_getaffinity(0), (stdin, stdout, stderr))
        )
        self.pid = self._server.recv()

    def poll(self, timeout=0):
        if self.returncode is None and self._server.poll(timeout):
            self.returncode = self._server.recv()
            _idle_servers.append(self._server)
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _start_server():
    channel, theirs = Pipe()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-m", __name__, str(theirs.fileno())],
            cwd=Path(__file__).parents[2],
            env=_first_variables,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
    atexit.register(lambda: server.kill() or server.wait())
    return channel


def _become_the_command(arguments, variables, cwd, cores, streams):
    for number, path in enumerate(streams):
        os.dup2(descriptor := os.open(path, os.O_WRONLY | os.O_CREAT if number else os.O_RDONLY), number)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(cwd)
    os.sched_setaffinity(0, cores)
    sys.argv[1:] = arguments
    runpy.run_module("edge", run_name="__main__", alter_sys=True)


def _serve(channel):
    importlib.import_module("edge.cli.main")  # no more than every command imports
    prepare_cues(load_language(FALLBACK))
    gc.freeze()  # or each fork's collector would copy every page
    while True:
        try:
            job = channel.recv()
        except EOFError:
            return
        if not (child := os.fork()):
            channel.close()
            _become_the_command(*job)
            return
        channel.send(child)
        channel.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
