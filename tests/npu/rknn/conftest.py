import functools

import pytest

from boards.profile import find_board
from converters.convert import convert
from npu.bundle.reader import open_bundle
from tests.support.bundles import tiny_sample
from tests.support.rknnrt import StandIn, build_stand_in


@pytest.fixture(scope="session")
def stand_in_library(tmp_path_factory):
    return build_stand_in(tmp_path_factory.mktemp("librknnrt"))


@pytest.fixture
def npu(stand_in_library, monkeypatch):
    return StandIn(stand_in_library, monkeypatch)


@pytest.fixture(scope="session")
def int8_bundle(tmp_path_factory):
    """A GGUF file's bundle without graphs."""

    @functools.cache
    def make(path, board="rk3588", with_golden=False):
        folder, sample = tmp_path_factory.mktemp("int8"), tiny_sample if with_golden else None
        convert(path, folder, find_board(board), "rknn", 1024, sample_text=sample, graphs=False)
        return open_bundle(folder)

    return make
