"""Runs `edgellm` as a user would."""

import subprocess
import sys

EDGELLM = [sys.executable, "-m", "edge"]


def edgellm(*arguments, stdin=b"", **options):
    result = subprocess.run([*EDGELLM, *map(str, arguments)], input=stdin, capture_output=True, timeout=300, **options)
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
