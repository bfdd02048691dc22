"""How each family scales a picture to a budget of tokens, cuts it into views, and marks it in the prompt."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from npu.vision.spec import EncoderSpec, Family, Grid

QWEN_LEAST_TOKENS = 64
PUBLISHERS_TOKENS: dict[Family, int] = {"idefics3": 1 << 20, "qwen35": 16_384, "gemma4": 280}
# What a family's chat template writes for a picture.
TEMPLATE_MARKUP: dict[Family, str] = {
    "idefics3": "<image>",
    "qwen35": "<|vision_start|><|image_pad|><|vision_end|>",
    "gemma4": "<|image|>",
}
FENCE = "<fake_token_around_image>"


class Size(NamedTuple):
    """In pixels."""

    width: int
    height: int


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class PictureLayout:
    sizes: tuple[Size, ...]  # the picture is scaled to each in turn
    filter: Literal["BICUBIC", "LANCZOS"]
    boxes: tuple[Box, ...]  # of the last size, one for each view
    view_size: Size  # to which each box is scaled
    grid: Grid  # of each view
    markup: tuple[str, ...]  # the text before each view's rows, and after the last's

    @property
    def tokens(self) -> int:
        return len(self.boxes) * self.grid.size


def budget_of(spec: EncoderSpec, image_tokens: int | None) -> int:
    """What the setting comes to."""
    return spec.default_tokens if image_tokens is None else image_tokens or PUBLISHERS_TOKENS[spec.family]


def lay_out(spec: EncoderSpec, size: Size, budget: int) -> PictureLayout:
    return LAYOUTS[spec.family](spec, size, budget)


def _idefics3(spec: EncoderSpec, size: Size, budget: int) -> PictureLayout:
    """The longest side whose tiles and overview fit the budget. It has at least the overview."""
    tile, longest = spec.tile_size, spec.long_side
    assert tile and longest
    layouts = (_tiled(spec, size, side) for side in (longest, *range((longest - 1) // tile * tile, tile, -tile)))
    return next((each for each in layouts if each.tokens <= budget), None) or _tiled(spec, size, min(tile, longest))


def _tiled(spec: EncoderSpec, size: Size, long_side: int) -> PictureLayout:
    tile, grid = spec.tile_size, spec.tile_grid
    assert tile and grid
    first = _with_long_side(size, long_side, lambda short: short + short % 2)
    last = _with_long_side(first, -(-long_side // tile) * tile, lambda short: -(-short // tile) * tile)
    boxes, markup, text = [], [], ""
    for top in range(0, last.height, tile) if long_side > tile else ():
        for left in range(0, last.width, tile):
            boxes.append(Box(left, top, left + tile, top + tile))
            markup.append(f"{text}{FENCE}<row_{top // tile + 1}_col_{left // tile + 1}>")
            text = ""
        text = "\n"
    markup += [f"{2 * text}{FENCE}<global-img>", FENCE]
    return PictureLayout((first, last), "LANCZOS", (*boxes, Box(0, 0, *last)), Size(tile, tile), grid, tuple(markup))


def _with_long_side(size: Size, side: int, round_up: Callable[[int], int]) -> Size:
    """The short side is truncated first."""
    ratio = size.width / size.height
    if ratio >= 1:
        return Size(side, round_up(max(1, int(side / ratio))))
    return Size(round_up(max(1, int(side * ratio))), side)


def _qwen35(spec: EncoderSpec, size: Size, budget: int) -> PictureLayout:
    """A picture that fits keeps its size, to the nearest token."""
    unit, area = spec.token_size, size.width * size.height
    grid = Grid(round(size.height / unit), round(size.width / unit))
    if grid.size < QWEN_LEAST_TOKENS:
        factor = math.sqrt(QWEN_LEAST_TOKENS * unit**2 / area)
        grid = Grid(math.ceil(size.height * factor / unit), math.ceil(size.width * factor / unit))
    if grid.size > budget:
        divisor = math.sqrt(area / (budget * unit**2))
        grid = _within(Grid(int(size.height / divisor / unit), int(size.width / divisor / unit)), budget)
    return _whole(spec, grid, "<|vision_start|>", "<|vision_end|>")


def _gemma4(spec: EncoderSpec, size: Size, budget: int) -> PictureLayout:
    """Even a small picture fills the budget."""
    unit = spec.token_size
    factor = math.sqrt(budget * unit**2 / (size.width * size.height))
    grid = Grid(int(factor * size.height / unit), int(factor * size.width / unit))
    return _whole(spec, _within(grid, min(budget, spec.position_count // spec.merge)), "<|image>", "<image|>")


def _within(grid: Grid, longest: int) -> Grid:
    """A sliver still has one row of tokens."""
    return Grid(*(min(max(side, 1), longest) for side in grid))


def _whole(spec: EncoderSpec, grid: Grid, opening: str, closing: str) -> PictureLayout:
    size = Size(grid.columns * spec.token_size, grid.rows * spec.token_size)
    return PictureLayout((size,), "BICUBIC", (Box(0, 0, *size),), size, grid, (opening, closing))


LAYOUTS: dict[Family, Callable[[EncoderSpec, Size, int], PictureLayout]] = {
    "idefics3": _idefics3,
    "qwen35": _qwen35,
    "gemma4": _gemma4,
}
