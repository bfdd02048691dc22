"""Decodes and scales a picture with Pillow, whose filters the models were trained on."""

import numpy as np
from PIL import Image

from edge.api.errors import RequestError
from edge.api.pictures import Picture
from edge.vision.layouts import PictureLayout
from npu.arrays import Bytes

Turn = Image.Transpose
# From EXIF orientation 2 on.
UPRIGHTING = (
    *(Turn.FLIP_LEFT_RIGHT, Turn.ROTATE_180, Turn.FLIP_TOP_BOTTOM),
    *(Turn.TRANSPOSE, Turn.ROTATE_270, Turn.TRANSVERSE, Turn.ROTATE_90),
)


def decode_views(picture: Picture, layout: PictureLayout) -> list[Bytes]:
    """Each view's [height, width, 3] pixels. Raises RequestError for a broken file."""
    orientation, image, resampling = picture.header.orientation, picture.open(), Image.Resampling[layout.filter]
    try:
        image.load()
        image = _as_rgb(image)
    except MemoryError:
        raise
    except Exception as error:  # Pillow has no one error for a broken file
        raise RequestError(
            "invalid_request", f"a picture is broken ({str(error)!r:.100}); send the whole file"
        ) from None
    if orientation > 1:
        image = image.transpose(UPRIGHTING[orientation - 2])
    for size in layout.sizes:
        image = image.resize(size, resampling)
    return [np.asarray(image.crop(box).resize(layout.view_size, resampling)) for box in layout.boxes]


def _as_rgb(image: Image.Image) -> Image.Image:
    """What is transparent lies on white."""
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
