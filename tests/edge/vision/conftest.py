import pytest

from edge.runner.loading import load_runner
from edge.settings import load_settings
from npu.bundle.reader import open_bundle


@pytest.fixture
def runner_of(seeing):
    def make(name, **settings):
        usual = {"kv": "f32", "image_tokens": 70, "home": "off", "draft": False}
        return load_runner(open_bundle(seeing(name)), load_settings(**usual | settings))

    return make
