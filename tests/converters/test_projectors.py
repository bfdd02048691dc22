"""Projector files as publishers write them, and those that belong to another model."""

import json

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from benchmarks.random_model.projector import qwen35, write_projector
from boards.profile import find_board
from common.errors import UserError
from converters.convert import convert
from converters.reading.model_file import decode, open_model_file
from converters.sources.file_names import choose_projector
from converters.vision.projector import read_projector
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.vision import golden
from npu.vision.checked import CheckedEncoder, check_encoder
from npu.vision.encoder import to_end
from tests.support.command import output
from tests.support.pictures import oracle_file


def rewritten(source, path, keys=(), rename=lambda name: name, kind=Quant.F32):
    """With its matrices in another type, where they fill its blocks. A name of None leaves a tensor out."""
    fields = gguf.GGUFReader(source).fields
    writer = gguf.GGUFWriter(path, fields["general.architecture"].contents())
    for key, field in fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, dict(keys).get(key, field.contents()), *field.types[:2])
    for name, tensor in open_model_file(source).tensors.items():
        values = decode(tensor, tensor.data).reshape(tensor.shape)
        own = kind if values.ndim == 2 and values.shape[1] % 32 == 0 and "conv" not in name else Quant.F32
        if rename(name):
            writer.add_tensor(rename(name), gguf.quantize(values, own), raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def converted(model, mmproj, folder, target="cpu", **options):
    convert(model, folder, find_board("generic"), target, mmproj=mmproj, **options)
    return open_bundle(folder)


def rows_of(bundle, **options):
    encoder = CheckedEncoder(bundle, ExecutorOptions(**options))
    return to_end(encoder.encode(golden.card_pixels(encoder.spec)))


@pytest.mark.parametrize("kind", [Quant.F16, Quant.BF16, Quant.Q8_0])
def test_a_quantised_model_gets_a_rounded_encoder_with_heads_of_72_and_a_padded_feed_forward(kind, tmp_path):
    mmproj = write_projector(
        qwen35(kind, layers=2, width=288, feed_forward=304, heads=4, output=96), tmp_path / "p.gguf"
    )
    model = rewritten(oracle_file("qwen35", "gguf"), tmp_path / "q8.gguf", kind=Quant.Q8_0)
    exact = converted(model, mmproj, tmp_path / "exact", keeps_mmproj_type=True)
    assert not exact.manifest.vision.is_rounded
    for target in ("cpu", "openvino") if kind == Quant.F16 else ("cpu",):
        bundle = converted(model, mmproj, tmp_path / target, target)
        assert bundle.manifest.vision.is_rounded and bundle.manifest.vision.spec.layers.feed_forward == 320
        assert 0 < golden.relative_error(rows_of(exact, kv="f32"), rows_of(bundle)) < 0.03
        assert check_encoder(bundle, ExecutorOptions()).passed


def test_an_older_file_that_swaps_the_feed_forwards_names(seeing, tmp_path):
    def swap(name):
        return name.replace("ffn_up", "ffn_down") if "ffn_up" in name else name.replace("ffn_down", "ffn_up")

    mmproj = rewritten(oracle_file("idefics3", "mmproj.gguf"), tmp_path / "old.gguf", rename=swap)
    bundle = converted(oracle_file("idefics3", "gguf"), mmproj, tmp_path / "bundle")
    assert np.array_equal(rows_of(bundle), rows_of(open_bundle(seeing("idefics3"))))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"keys": {"clip.vision.is_deepstack_layers": [True, False]}}, "deepstack"),
        ({"keys": {"clip.projector_type": "pixtral"}}, "of the type 'pixtral'"),
        ({"keys": {"clip.vision.block_count": 1}}, "has no place"),
        ({"keys": {"clip.vision.image_std": [0.0] * 3}}, "no sound projector"),
        ({"rename": lambda name: None if name == "v.post_ln.bias" else name}, "lacks the tensor v.post_ln.bias"),
    ],
)
def test_a_variant_or_a_damaged_projector_is_refused(changes, words, tmp_path):
    with pytest.raises(UserError, match=words):
        read_projector(open_model_file(rewritten(oracle_file("qwen35", "mmproj.gguf"), tmp_path / "p.gguf", **changes)))


@pytest.mark.parametrize(
    ("model", "mmproj", "words"),
    [
        ("gemma4_unified", ("gemma4", "mmproj.gguf"), "width 128"),
        ("gemma4", ("idefics3", "mmproj.gguf"), "for a llama model"),
        ("gemma4", ("gemma4", "gguf"), "is no projector"),
    ],
)
def test_another_models_projector_is_refused(model, mmproj, words, tmp_path):
    with pytest.raises(UserError, match=words):
        converted(oracle_file(model, "gguf"), oracle_file(*mmproj), tmp_path / "bundle")


def test_the_choice_among_a_repositorys_projectors():
    files = ["m-Q4_0.gguf", "mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf", "m.Q8_0.mmproj.gguf"]
    assert [choose_projector(files), choose_projector(files, is_exact=True)] == [files[4], files[2]]
    assert choose_projector(files[:1]) is None and choose_projector(["mmproj.gguf"]) == "mmproj.gguf"


def test_a_repository_brings_its_projector_unless_it_is_declined_or_of_no_use(hub, repository, tmp_path):
    repository.clear()
    repository["m-F32.gguf"] = oracle_file("gemma4", "gguf").read_bytes()
    repository["mmproj-F16.gguf"] = oracle_file("gemma4", "mmproj.gguf").read_bytes()
    environment = hub | {"XDG_DATA_HOME": str(tmp_path / "data")}

    def planned(*options):
        return json.loads(output("plan", *options, "--json", env=environment))["encoder_bytes"]

    def sees(*options):
        return "It sees" in output(
            "convert", "hf:us/tiny", "-o", tmp_path / "b", "--context", 16, *options, env=environment
        )

    assert planned("hf:us/tiny", "--no-mmproj") == 0 < (size := planned("hf:us/tiny"))
    assert planned(output("pull", "hf:us/tiny", env=environment).split()[-1]) == pytest.approx(size, 0.01)
    assert sees() and not sees("--no-mmproj")
    repository["mmproj-Q8_0.gguf"] = oracle_file("qwen35", "mmproj.gguf").read_bytes()
    assert not sees()
