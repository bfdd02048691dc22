"""Older manifests. tests/test_released.py opens whole bundles, but none of format 1 with experts."""

import json
import shutil

import pytest

from common.errors import UserError
from npu.bundle.reader import open_bundle

# As the first release wrote them for the shape "experts".
ATTENTION = {"kind": "attention", "heads": 4, "kv_heads": 2, "scale": 1.0, "softcap": None, "qk_norm": True}
REST = {
    "feed_forward": {"kind": "gated", "size": 64, "activation": "gelu"},
    "experts": {"count": 5, "used": 2, "size": 20, "activation": "gelu"},
    "post_norms": True,
    "output_scale": 1.0,
}
LAYERS = [
    {"attention": ATTENTION | own | {"value_norm": True}, **REST}
    for own in (
        {"head_size": 32, "window": 7, "rope": 1, "kv_layer": 0, "value_from_key": False},
        {"head_size": 64, "window": None, "rope": 0, "kv_layer": 1, "value_from_key": True},
    )
]


@pytest.fixture
def folder(tmp_path, tiny, bundle_of):
    return shutil.copytree(bundle_of(tiny("experts")), tmp_path / "bundle")


def open_as_format_1(folder, layers):
    fields = json.loads((folder / "manifest.json").read_text())
    fields["format_version"], fields["spec"]["layers"] = 1, layers
    (folder / "manifest.json").write_text(json.dumps(fields))
    return open_bundle(folder)


def test_a_mixture_becomes_what_converting_again_would_give(folder):
    current = open_bundle(folder).manifest.spec
    assert open_as_format_1(folder, LAYERS).manifest.spec == current


def test_format_2_has_no_shortlist_and_no_draft_model(folder):
    fields = json.loads((folder / "manifest.json").read_text())
    del fields["shortlist"], fields["draft_model"]
    (folder / "manifest.json").write_text(json.dumps(fields | {"format_version": 2}))
    bundle = open_bundle(folder)
    assert bundle.manifest.shortlist is None and bundle.draft_model() is None


@pytest.mark.parametrize("layers", [None, [3], [{}], [LAYERS[0] | {"experts": 3}], [LAYERS[0] | {"feed_forward": []}]])
def test_malformed_layers_are_damage(folder, layers):
    with pytest.raises(UserError, match=r"damaged.*layers"):
        open_as_format_1(folder, layers)
