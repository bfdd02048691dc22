"""The one description of a picture encoder, and of how its family sizes pictures."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, PositiveFloat, model_validator

from npu.spec import Few, Frozen, Size

FILE_PREFIX = "encoder."  # of its files in a bundle
POSITIONS_FILE = FILE_PREFIX + "positions.npy"
ROW_CACHE_BYTES = 32_000_000  # of the latest views, for a picture that comes again after other text
Family = Literal["idefics3", "qwen35", "gemma4"]
Colours = tuple[float, float, float]
# The token that stands for each of a picture's rows, in the family's own tools.
PLACEHOLDERS: dict[Family, str] = {"idefics3": "<image>", "qwen35": "<|image_pad|>", "gemma4": "<|image|>"}
DEFAULT_TOKENS: dict[Family, int] = {"qwen35": 256, "gemma4": 280}  # of one picture; idefics3 takes one tile


class Grid(NamedTuple):
    """Of tokens."""

    rows: int
    columns: int

    @property
    def size(self) -> int:
        return self.rows * self.columns


class Clamp(Frozen):
    """The least and the most that enter a matrix, and that leave it."""

    input: tuple[float, float]
    output: tuple[float, float]


class Layers(Frozen):
    """`plain` has layer norms and an MLP. `gemma` has RMS norms around each half and on each head, and a gated MLP."""

    kind: Literal["plain", "gemma"]
    count: Few
    heads: Few
    head_size: Few
    feed_forward: Size
    rope_base: PositiveFloat | None = None  # half of a head's pairs turn by the patch's row, the others by its column
    clamps: dict[str, Clamp] = Field(default_factory=dict)  # by matrix

    @model_validator(mode="after")
    def _can_turn(self) -> Self:
        if self.rope_base and self.head_size % 4:
            raise ValueError(f"a head of {self.head_size} cannot turn by row and by column")
        return self


class EncoderSpec(Frozen):
    family: Family
    patch_size: Annotated[int, Field(gt=0, le=256)]  # a patch's side, in pixels
    merge: Annotated[int, Field(gt=0, le=16)]  # a token's side, in patches
    mean: Colours
    deviation: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    width: Size
    output_width: Size
    norm_epsilon: PositiveFloat
    # `grid` is a square table that is stretched over the patches. `axes` has a table for columns and one for rows.
    positions: Literal["grid", "axes"]
    position_count: Size  # along one side
    normalises_patches: bool = False
    layers: Layers | None
    projector: Literal["linear", "mlp", "pooled"]
    is_standardised: bool = False  # the pooled rows get a gain and a bias
    tile_size: Few | None = None  # idefics3: the side of each view, in pixels
    long_side: Annotated[int, Field(gt=0, le=16_384)] | None = None  # idefics3: the publisher's, before tiling

    @property
    def token_size(self) -> int:
        """A token's side, in pixels."""
        return self.patch_size * self.merge

    @property
    def patch_width(self) -> int:
        return 3 * self.patch_size**2

    @property
    def tile_grid(self) -> Grid | None:
        return Grid(*[self.tile_size // self.token_size] * 2) if self.tile_size else None

    @property
    def default_tokens(self) -> int:
        return self.tile_grid.size if self.tile_grid else DEFAULT_TOKENS[self.family]

    @property
    def position_shape(self) -> tuple[int, int, int]:
        return self.position_count if self.positions == "grid" else 2, self.position_count, self.width

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if (self.family == "idefics3") != bool(self.tile_size and self.long_side):
            raise ValueError("idefics3, and no other family, has tiles")
        if min(self.position_count, (self.tile_size or self.token_size) // self.patch_size) < self.merge:
            raise ValueError("it has no room for one token")
        return self
