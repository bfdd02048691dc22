from converters.reading.metadata import Metadata
from converters.sampling import read_sampling
from edge.api.parsing import parse_request
from edge.runner.loading import load_runner
from edge.settings import load_settings
from npu.bundle.reader import open_bundle
from npu.bundle.sampling import SamplingDefaults
from tests.support.models import TinyModel


def test_a_files_sampling_serves_for_what_a_request_leaves_unset(tmp_path, bundle_of):
    model = TinyModel().endless()
    model.keys |= {"general.sampling.temp": 0.0, "general.sampling.top_k": 64, "general.sampling.top_p": 0.9}
    runner = load_runner(open_bundle(bundle_of(model.write(tmp_path / "model.gguf"))), load_settings(environment={}))
    request = runner.start(parse_request({"prompt": "Hi.", "top_k": 40, "top_p": None})).sequence.work.request
    assert (request.temperature, request.top_k, request.top_p, request.min_p) == (0, 40, 0.9, 0)


def test_bad_values_are_left_out(caplog):
    values = {"temp": float("nan"), "top_k": -1, "top_p": 7.0, "min_p": "low", "penalty_repeat": 1.05}
    metadata = Metadata({f"general.sampling.{key}": value for key, value in values.items()})
    assert read_sampling(metadata) == SamplingDefaults(top_k=0, repeat_penalty=1.05)
    assert len(caplog.records) == 3
