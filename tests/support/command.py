"""Runs `edgellm` as a user would."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.fork_server import Fork, can_fork

EDGELLM = [sys.executable, "-m", "edge"]
TIMEOUT = 300


def edgellm(*arguments, stdin=b"", env=os.environ, **options):
    """The options are those of `subprocess.run`."""
    if options.keys() <= {"cwd"} and can_fork(env):
        result = _run_fork(arguments, stdin, env, **options)
    else:
        command = [*EDGELLM, *map(str, arguments)]
        result = subprocess.run(command, input=stdin, env=env, capture_output=True, timeout=TIMEOUT, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


def _run_fork(arguments, given, env, cwd="."):
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        stdin.write_bytes(given)
        fork = Fork(arguments, env, cwd, stdin, stdout, stderr)
        try:
            return subprocess.CompletedProcess(fork.args, fork.wait(TIMEOUT), stdout.read_bytes(), stderr.read_bytes())
        finally:
            fork.kill()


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
