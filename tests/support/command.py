"""Runs `edgellm` as a user would."""

import os
import subprocess
import sys

from tests.support.fork_server import ForkServer

EDGELLM = [sys.executable, "-m", "edge"]
TIMEOUT = 300
_FIRST_VARIABLES = dict(os.environ)
_idle_servers = []


def _can_fork(options):
    """Not in a benchmark, which may measure the process, nor if the interpreter itself has to start otherwise."""
    if "PYTEST_VERSION" not in os.environ:
        return False
    changed = (options.get("env") or os.environ).items() ^ _FIRST_VARIABLES.items()
    return options.keys() <= {"env", "cwd"} and not any(
        name.startswith(("PYTHON", "LD_", "LC_", "LANG")) for name, _ in changed
    )


def edgellm(*arguments, stdin=b"", **options):
    """The options are those of `subprocess.run`."""
    arguments = [*map(str, arguments)]
    if _can_fork(options):
        server = _idle_servers.pop() if _idle_servers else ForkServer(_FIRST_VARIABLES)
        result = server.run(arguments, stdin, TIMEOUT, **options)
        _idle_servers.append(server)
    else:
        result = subprocess.run([*EDGELLM, *arguments], input=stdin, capture_output=True, timeout=TIMEOUT, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


def output(*arguments, **options):
    result = edgellm(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(*arguments, **options):
    """The one line of a user's mistake."""
    result = edgellm(*arguments, **options)
    assert result.returncode == 2, result.stderr
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        partial = (root / name).with_suffix(".partial")  # a reader must never see half of it
        partial.write_text(f"{text}\n")
        partial.replace(root / name)
    return root
