"""Runs `python -m edge` in forks of a process that has already made its imports, which take most of a short command.

A fork has its own arguments, variables, folder, cores and standard streams, and ends as any interpreter does.
"""

import atexit
import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

STREAMS = {"stdin": os.O_RDONLY, "stdout": os.O_WRONLY | os.O_CREAT, "stderr": os.O_WRONLY | os.O_CREAT}


class ForkServer:
    """It runs one command at a time."""

    def __init__(self, variables):
        self._channel, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-m", __name__, str(theirs.fileno())]
            root = Path(__file__).parents[2]
            self._process = subprocess.Popen(
                command, cwd=root, env=variables, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL
            )
        atexit.register(self._close)

    def run(self, arguments, stdin, timeout, env=None, cwd=None):
        """As `subprocess.run`, with the output captured. A command that takes too long is ended by SIGALRM."""
        with tempfile.TemporaryDirectory() as name:
            folder, variables = Path(name), dict(os.environ if env is None else env)
            (folder / "stdin").write_bytes(stdin)
            self._channel.send(
                (arguments, variables, Path(cwd or ".").absolute(), os.sched_getaffinity(0), folder, timeout)
            )
            status = self._channel.recv()
            stdout, stderr = ((folder / stream).read_bytes() for stream in ("stdout", "stderr"))
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def _close(self):
        self._channel.close()
        self._process.kill()
        self._process.wait()


def become_the_command(arguments, variables, cwd, cores, streams, timeout):
    for number, (name, flags) in enumerate(STREAMS.items()):
        os.dup2(descriptor := os.open(streams / name, flags), number)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(cwd)
    os.sched_setaffinity(0, cores)
    signal.alarm(timeout)
    sys.argv[1:] = arguments
    runpy.run_module("edge", run_name="__main__", alter_sys=True)


def serve(channel):
    importlib.import_module("edge.cli.main")  # no more than every command imports
    gc.freeze()  # or each fork's collector would copy every page
    while True:
        try:
            job = channel.recv()
        except EOFError:
            break
        if not (child := os.fork()):
            channel.close()
            become_the_command(*job)
            break
        channel.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
