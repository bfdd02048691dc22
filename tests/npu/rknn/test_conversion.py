"""With the real rknn-toolkit2."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from boards.profile import find_board
from common.errors import UserError
from converters.convert import convert
from converters.targets.rknn import placement
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.rknn import environment, graphs, toolkit
from npu.targets import open_executor
from tests.support.models import TinyModel
from tests.support.outside import require_rknn_toolkit
from tests.support.reference import Reference, all_logits, mean_kl

TOKENS = list(range(20, 90))


@pytest.fixture
def model(tmp_path):
    require_rknn_toolkit()
    return TinyModel(layers=1, types=(Quant.Q4_0, Quant.Q8_0, Quant.F16)).write(tmp_path / "model.gguf")


@pytest.mark.slow
def test_activations_beyond_fp16_survive(beyond_fp16, executor_of):
    assert mean_kl(Reference(beyond_fp16).run(TOKENS), all_logits(executor_of(beyond_fp16, "rknn"), TOKENS)) < 1e-3


@pytest.mark.slow
def test_it_resumes_slices_and_leaves_to_the_cpu_what_does_not_fit(tmp_path, model, monkeypatch):
    built, build = [], toolkit.Toolkit.build
    monkeypatch.setattr(toolkit.Toolkit, "build", lambda *args: built.append(args[1]) or build(*args))
    monkeypatch.setattr(graphs, "SLICE_ROWS", 96)
    monkeypatch.setattr(placement, "ONLY_DOMAIN_BYTES", 400_000)

    def interrupting(stage, total):
        def advance(amount):
            if stage == "Compiling" and len(built) > 3:
                raise KeyboardInterrupt

        return advance

    folder = tmp_path / "bundle"
    with pytest.raises(KeyboardInterrupt):
        convert(model, folder, find_board("rk3576"), progress=interrupting)
    assert not folder.exists()
    built.clear()
    manifest = convert(model, folder, find_board("rk3576"))
    files = sorted(folder.glob("*.rknn"))
    assert len(built) < len(files) == 6 and all(path.read_bytes().startswith(b"RKNN") for path in files)
    assert "output" not in [offload.weights[0] for offload in manifest.offloads if offload.graph_bytes]
    assert sorted(tmp_path.iterdir()) == [folder, model]
    executor = open_executor(open_bundle(folder), ExecutorOptions(device="simulator"))
    assert mean_kl(Reference(model).run(TOKENS), all_logits(executor, TOKENS)) < 1e-3


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ("ctypes.CDLL(None).puts(b'E RKNN: [00:00] REGTASK: The bit width of field value exceeds')", "REGTASK"),
        ("os.abort()", "ended with status -6"),
    ],
)
@pytest.mark.slow
def test_an_error_line_fails_a_build_that_succeeds(tmp_path, model, monkeypatch, before, cause):
    worker = tmp_path / "worker.py"
    worker.write_text(f"import ctypes, os, runpy\n{before}\nrunpy.run_path({str(toolkit.WORKER)!r}, None, '__main__')")
    monkeypatch.setattr(toolkit, "WORKER", worker)
    with pytest.raises(UserError, match=cause):
        convert(model, tmp_path / "bundle", find_board("rk3588"))
    assert not (tmp_path / "bundle").exists()


@pytest.mark.slow
def test_a_graph_that_is_wrong_at_one_size_is_refused(tmp_path, model, monkeypatch):
    simulate = toolkit.Toolkit.simulate
    monkeypatch.setattr(toolkit.Toolkit, "simulate", lambda *args: simulate(*args) * (0.9 if len(args[2]) == 1 else 1))
    with pytest.raises(UserError, match="wrong in the simulator at 1 tokens"):
        convert(model, tmp_path / "bundle", find_board("rk3588"))


def test_it_needs_a_chip_but_no_toolkit(tmp_path, tiny, monkeypatch, caplog):
    monkeypatch.setenv(environment.FOLDER_VARIABLE, str(tmp_path))
    with pytest.raises(UserError, match="--board rk3576 or rk3588"):
        convert(tiny("llama"), tmp_path / "bundle", find_board("generic"), "rknn")
    with pytest.raises(UserError, match="is for the rknn target"):
        convert(tiny("llama"), tmp_path / "bundle", find_board("rk3588"), "cpu", graphs=False)
    asked = convert(tiny("llama"), tmp_path / "asked", find_board("rk3588"), graphs=False)
    assert asked.offloads and graphs.INDEX_FILE not in asked.files and not caplog.text
    assert convert(tiny("llama"), tmp_path / "bundle", find_board("rk3588")) == asked
    assert "edgellm setup rknn" in caplog.text


def test_no_input_can_overflow_a_scaled_product():
    rng = np.random.default_rng(0)
    rows = (rng.standard_normal((200, 64)) * 10.0 ** rng.uniform(-25, 30, (200, 1))).astype(np.float32)
    rows[0] = 0
    scaled = rows * graphs.fitting_factors(rows)
    assert np.abs(scaled @ scaled.T).max() <= graphs.NORM_LIMIT**2 < np.finfo(np.float16).max
    assert np.linalg.norm(scaled[1:], axis=1).min() >= graphs.NORM_LIMIT / 2
