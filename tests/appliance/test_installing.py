"""From the last commit, into a fresh environment, away from the checkout."""

import os
import subprocess
import sys

import pytest

from tests.support.builds import ROOT


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, folder / "clone"], check=True)
    return folder


@pytest.mark.parametrize(
    ("source", "compiler", "target"),
    [("*.whl", "false", "cpu"), ("*.tar.gz", "gcc", "cpu"), ("git", "gcc", "cpu"), ("*.tar.gz", "false", "openvino")],
)
def test_the_demo_runs(tmp_path, built, source, compiler, target):
    def run(*command):
        environment = os.environ | {"CC": compiler, "XDG_DATA_HOME": str(tmp_path), "PYTHONPATH": ""}
        return subprocess.check_output(command, cwd=tmp_path, env=environment | cache, text=True)

    cache = {"HF_HOME": str(built / "hub"), "PIP_CACHE_DIR": str(built / f"pip-{compiler}")}
    package = f"git+file://{built}/clone" if source == "git" else next(built.glob(source))
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", package)
    assert "Paris" in run("venv/bin/edgellm", "demo", "What is the capital of France?")
    assert run("venv/bin/edgellm", "list").split()[-1] == target
    if target == "cpu":
        question = "hf:HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?", "--temperature=0"
        assert "Paris" in run("venv/bin/edgellm", "run", *question)
        run("venv/bin/edgellm", "provision", "--board=generic", "--root=card", "--model=smollm2:135m")
        assert (tmp_path / "card/etc/systemd/system/edgellm.service").exists()
