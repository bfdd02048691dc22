"""Files as cameras and phones write them, broken ones, and the budget."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from edge.api import pictures
from edge.api.errors import RequestError
from edge.api.parsing import MAX_PAYLOAD_BYTES, decode_payload, parse_request
from edge.api.pictures import Picture, from_base64
from edge.vision.decoding import decode_views
from edge.vision.layouts import Box, PictureLayout, Size, budget_of, lay_out
from npu.bundle.reader import open_bundle
from npu.vision.spec import Grid
from tests.support.pictures import as_base64, blotches, saved

IMAGE = blotches(0, (48, 32))


def decoded(data):
    picture = Picture(data=data)
    size = Size(picture.header.width, picture.header.height)
    return decode_views(picture, PictureLayout((size,), "BICUBIC", (Box(0, 0, *size),), size, Grid(1, 1), ()))[
        0
    ].astype(int)


def png_that_claims(width, height):
    data = bytearray(saved(IMAGE))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [*((mode, "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")), ("RGB", "WEBP"), ("RGBA", "WEBP"),
     *((mode, "JPEG") for mode in ("RGB", "L", "CMYK"))],
)  # fmt: skip
def test_every_mode_becomes_rgb(mode, kind):
    image = IMAGE.convert(mode)
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}.get(kind, {})
    assert abs(decoded(saved(image, kind, **options)) - np.asarray(image.convert("RGB"))).max() <= 4


def test_sixteen_bits_are_scaled_and_what_is_transparent_is_white():
    assert (decoded(saved(Image.fromarray(np.full((4, 4), 0x8000, np.uint16)))) == 128).all()
    assert (decoded(saved(Image.new("RGBA", (4, 4), (9, 9, 9, 0)))) == 255).all()
    assert (decoded(saved(Image.new("P", (4, 4), 0), transparency=0)) == 255).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_rotation(kind, orientation):
    exif = Image.Exif()
    exif[pictures.ORIENTATION_TAG] = orientation
    data = saved(IMAGE, kind, exif=exif)
    assert np.array_equal(decoded(data), np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_damaged_file_gives_pixels_or_a_clear_error(kind):
    rng, whole = np.random.default_rng(0), saved(IMAGE, kind)
    with pytest.raises(RequestError, match="picture is"):
        decoded(whole[: len(whole) * 3 // 4])
    for _ in range(100):
        data = bytearray(whole)
        data[rng.integers(len(data))] = rng.integers(256)
        try:
            assert decoded(bytes(data)).shape[2] == 3
        except RequestError as error:
            assert "picture" in str(error)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (as_base64(png_that_claims(9000, 8000)), "too_large", "pixels"),
        (as_base64(png_that_claims(100_000, 100_000)), "too_large", "pixels"),
        (as_base64(png_that_claims(20_000, 1)), "too_large", "pixels"),
        (as_base64(saved(IMAGE, "GIF")), "invalid_request", "JPEG, PNG or WebP"),
        ("", "invalid_request", "JPEG, PNG or WebP"),
        ("abcde", "invalid_request", "base64"),
        ("/etc/picture.png", "unsupported", "no file is opened"),
        ("file:///picture", "unsupported", "no file is opened"),
        (7, "invalid_request", "no data"),
    ],
    ids=range(9),
)
def test_refusals_come_before_decoding(text, code, words):
    with pytest.raises(RequestError, match=words) as refused:
        from_base64(text)
    assert refused.value.code == code


def test_base64_in_any_spelling():
    data = saved(IMAGE, "JPEG")
    text = as_base64(data)
    wrapped = "\r\n".join(text[at : at + 76] for at in range(0, len(text), 76))
    for each in (
        text.rstrip("="),
        wrapped,
        f"data:image/jpeg;base64,{text}",
        text.translate(str.maketrans("+/", "-_")),
    ):
        assert from_base64(each).data == data


def test_only_pictures_may_make_a_payload_large(monkeypatch):
    long = "A" * (MAX_PAYLOAD_BYTES + 4)
    assert decode_payload(f'{{"images": ["{long}"]}}'.encode(), may_hold_pictures=True)["images"] == [long]
    for payload in (f'{{"prompt": "{long}"}}', f'"{long}"', long, f'{{"images": [{"0," * MAX_PAYLOAD_BYTES}0]}}'):
        with pytest.raises(RequestError, match="limit"):
            decode_payload(payload.encode(), may_hold_pictures=True)
    with pytest.raises(RequestError, match="at most 256"):
        parse_request({"prompt": "Who?", "images": ["?"] * 257})
    monkeypatch.setattr(pictures, "MAX_PICTURE_BYTES", 100)
    with pytest.raises(RequestError, match="over 100 bytes"):
        from_base64(as_base64(saved(IMAGE)))


@pytest.mark.parametrize("name", ["qwen35", "gemma4", "gemma4_unified", "idefics3"])
def test_no_picture_passes_the_budget(seeing, name):
    spec, rng = open_bundle(seeing(name)).manifest.vision.spec, np.random.default_rng(0)
    sizes = [Size(3840, 2160), Size(1, 1), Size(1, 16_384), Size(16_384, 1)]
    sizes += (Size(*pair) for pair in np.exp(rng.uniform(0, 9, (200, 2))).astype(int).tolist())
    for size, budget in ((size, budget) for size in sizes for budget in (1, 16, 64, 70, budget_of(spec, None))):
        layout = lay_out(spec, size, budget)
        assert 0 < layout.tokens <= max(budget, spec.tile_grid.size if spec.tile_grid else 0)
        assert spec.positions == "grid" or max(layout.grid) * spec.merge <= spec.position_count
    publishers = {"qwen35": 2040, "idefics3": 7 * 9}.get(name, 264)
    assert lay_out(spec, Size(1920, 1080), budget_of(spec, 0)).tokens == publishers
