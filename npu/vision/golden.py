"""The encoder's golden vectors: the rows that the CPU gave for a test card at conversion, for a device to repeat."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common.errors import UserError
from npu.arrays import Bytes, Floats
from npu.bundle.reader import Bundle
from npu.vision.encoder import Encoder, Steps
from npu.vision.inputs import inputs_for, open_positions
from npu.vision.spec import FILE_PREFIX, EncoderSpec, Grid

FILE = FILE_PREFIX + "golden.npz"
GRID = Grid(4, 6)


@dataclass(frozen=True)
class EncoderVerdict:
    passed: bool
    error: float  # the length of the rows' difference, relative to theirs
    tolerance: float
    device: str
    driver: str | None

    @property
    def summary(self) -> str:
        return f"relative error {self.error:.2g}, allowed {self.tolerance:.2g}"


def card_pixels(spec: EncoderSpec) -> Bytes:
    """Gradients, a disc, stripes and grain."""
    most = spec.tile_grid.rows if spec.tile_grid else spec.position_count // spec.merge
    height, width = (min(side, most) * spec.token_size for side in GRID)
    y, x = np.indices((height, width)) / width
    colours = np.stack([200 * x, 100 + 80 * np.sin(40 * x * y), 220 - 200 * y], axis=-1)
    colours[np.hypot(x - 0.6, y - 0.3) < 0.2] = 230, 60, 20
    pixels: Bytes = (colours + np.random.default_rng(0).integers(0, 16, colours.shape)).astype(np.uint8)
    return pixels


def relative_error(expected: Floats, actual: Floats) -> float:
    with np.errstate(all="ignore"):
        squares = (np.square(each, dtype=np.float64).sum() for each in (actual - expected, expected))
        return float(np.sqrt(next(squares) / max(next(squares), 1e-30)))


def record(path: Path, pixels: Bytes, rows: Floats) -> None:
    np.savez(path, pixels=pixels, rows=rows)


def replay(bundle: Bundle, encoder: Encoder, graph_size: int | None) -> Steps[EncoderVerdict]:
    vision = bundle.manifest.vision
    if vision is None or vision.golden_tolerance is None:
        raise UserError(f"{bundle.folder} has no golden vectors for pictures; convert it where edgellm has its kernels")
    try:
        with np.load(bundle.file(FILE)) as arrays:
            pixels, expected = arrays["pixels"], arrays["rows"]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise bundle.damaged(f"{FILE} cannot be read") from error
    rows = yield from encoder.encode(inputs_for(vision.spec, open_positions(bundle, vision.spec), pixels), graph_size)
    distance, tolerance = relative_error(expected, rows), vision.golden_tolerance + encoder.rounding_error
    return EncoderVerdict(distance <= tolerance, distance, tolerance, encoder.device, encoder.driver)  # NaN fails
