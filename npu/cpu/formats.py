"""The sizes of the layouts that kernels/formats.h describes."""

from typing import Literal, NamedTuple

FormatName = Literal["Q4_0", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "F16", "BF16", "F32"]
BLOCK = 32


class Format(NamedTuple):
    number: int
    bits: int
    span: int = 1  # columns that share a header
    header_bytes: int = 0

    @property
    def is_float(self) -> bool:
        return self.span == 1

    @property
    def tile_rows(self) -> int:
        return 16 if self.is_float else 8

    def matrix_bytes(self, rows: int, columns: int) -> int:
        span_bytes = self.header_bytes + self.tile_rows * self.span * self.bits // 8
        return -(-rows // self.tile_rows) * (columns // self.span) * span_bytes

    def entry_bytes(self, head_size: int) -> int:
        """Of one key or value in the cache."""
        if head_size % BLOCK and not self.is_float:
            raise ValueError(f"a head of {head_size} does not fill blocks of {BLOCK}")
        return head_size * self.bits // 8 + (0 if self.is_float else 2 * (head_size // BLOCK))


FORMATS = {
    "Q4_0": Format(0, 4, 32, 16),
    "Q5_0": Format(1, 5, 32, 16),
    "Q5_1": Format(2, 5, 32, 32),
    "Q8_0": Format(3, 8, 32, 16),
    "Q4_K": Format(4, 4, 256, 160),
    "Q5_K": Format(5, 5, 256, 160),
    "Q6_K": Format(6, 6, 256, 144),
    "IQ4_NL": Format(7, 4, 32, 16),
    "IQ4_XS": Format(8, 4, 256, 80),
    "F16": Format(9, 16),
    "BF16": Format(10, 16),
    "F32": Format(11, 32),
}
BY_NUMBER = {form.number: form for form in FORMATS.values()}
