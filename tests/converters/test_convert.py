import os
import resource
import shutil

import pytest

from boards.profile import find_board
from common.errors import UserError
from converters.architectures.registry import read_model
from converters.convert import convert
from converters.reading.model_file import open_model_file
from npu.bundle.reader import open_bundle
from tests.support.command import edgellm
from tests.support.models import SHAPES, TinyModel


def tables_and_spec(folder):
    manifest = open_bundle(folder).manifest
    return manifest.spec, manifest.files["weights.bin"], manifest.files["token_embd.bin"]


def test_split_files(tmp_path, tiny, bundle_of):
    TinyModel().write(tmp_path / "model.gguf", split_max_tensors=8)
    parts = sorted(tmp_path.glob("model-*-of-00003.gguf"))
    for part in parts[:2]:
        assert tables_and_spec(bundle_of(part)) == tables_and_spec(bundle_of(tiny("llama")))
    parts[2].unlink()
    with pytest.raises(UserError, match=r"part 3 of 3 is missing.*model-00003-of-00003\.gguf"):
        open_model_file(parts[0])


def test_vision_tensors_and_unused_projections_are_passed_over(tmp_path, bundle, bundle_of):
    model = TinyModel(**SHAPES["shared-kv"])
    for name in ("v.blk.0.attn_q", "mm.input_projection", "a.blk.0.ffn_up", "blk.5.attn_k", "blk.5.attn_v"):
        model.matrix(name, 32, 64)
    assert tables_and_spec(bundle_of(model.write(tmp_path / "model.gguf"))) == tables_and_spec(bundle)


def test_sharing_follows_the_kind_of_layer(bundle):
    assert [layer.attention.kv_layer for layer in open_bundle(bundle).manifest.spec.layers] == [0, 1, 2, 3, 2, 3]


@pytest.mark.parametrize(("architecture", "layers"), [("gemma2", 46), ("gemma3", 62)])
def test_the_27b_models_scale_by_width(tmp_path, architecture, layers):
    path = TinyModel(architecture, layers, head_size=8, window=4).write(tmp_path / "model.gguf")
    assert read_model(open_model_file(path))[0].layers[0].attention.scale == 0.25


def test_converting_again_replaces_the_bundle_and_reports_progress(tmp_path, tiny, bundle):
    folder, left = shutil.copytree(bundle, tmp_path / "bundle"), {}

    def progress(stage, total):
        left[stage] = total
        return lambda amount: left.update({stage: left[stage] - amount})

    convert(tiny("llama"), folder, find_board("rk3588"), "cpu", context=99, progress=progress)
    manifest = open_bundle(folder).manifest
    assert (manifest.context, manifest.board, manifest.spec.architecture) == (99, "rk3588", "llama")
    assert left == {"Converting": 0, "Copying embeddings": 0, "Hashing": 0}
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize("largest_file", [100, 10_000, 50_000])
def test_a_failing_disk_harms_nothing(tmp_path, tiny, bundle, largest_file):
    """The limits stop the conversion at different places."""
    folder = shutil.copytree(bundle, tmp_path / "bundle")
    model = TinyModel(layers=4, width=32).write(tmp_path / "model.gguf")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))  # noqa: E731
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # Python would keep bytecode that the limit cut short
    result = edgellm("convert", model, "-o", folder, preexec_fn=limit, env=variables)
    assert result.returncode == 2
    assert "free disk space" in result.stderr.splitlines()[-1]
    assert open_bundle(folder).manifest == open_bundle(bundle).manifest
    assert sorted(tmp_path.iterdir()) == [folder, model]


def test_too_little_space_is_refused_at_once(tmp_path, tiny, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UserError, match="No space left"):
        convert(tiny("llama"), tmp_path / "bundle", find_board("generic"))
    assert not list(tmp_path.iterdir())
