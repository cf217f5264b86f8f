"""The memory layouts on which the kernel's generator and its caller agree."""

from enum import IntEnum
from typing import NamedTuple


class Target(NamedTuple):
    """A processor family for which the kernel is generated."""

    cpu: str
    """Its name in LLVM."""
    lanes: int
    """The float64 values in a vector register."""
    tile_size: int
    """A tile holds `tile_size`² sums in registers, and needs `tile_size` + 1 more for operands."""


TARGETS = {
    "X86_V4": Target("x86-64-v4", lanes=8, tile_size=5),  # AVX-512, with 32 registers
    "X86_V3": Target("x86-64-v3", lanes=4, tile_size=3),  # AVX2, with 16
    "X86_V2": Target("x86-64-v2", lanes=2, tile_size=3),  # SSE4, with 16
    "ASIMD": Target("generic", lanes=2, tile_size=5),  # ARM's NEON, with 32
}
"""By NumPy's name for the instruction set, in order of preference."""


class Load(IntEnum):
    """How a column is read. A pair is this column and the next, which is adjacent in each row."""

    CONTIGUOUS_FLOAT64 = 0
    CONTIGUOUS_FLOAT32 = 1
    PAIR_FLOAT64 = 2
    PAIR_FLOAT32 = 3
    STRIDED_FLOAT64 = 4
    STRIDED_FLOAT32 = 5
    STRIDED_INT64 = 6
    NONE = 7
    """The second column of a pair."""


RECORD_TILE = 8
"""The rows of a group's record are padded to a multiple of this: whole cache lines."""


class RecordRow(IntEnum):
    """The rows of a group's record. Each has a value for each row of the buffer, then padding."""

    ORIGIN = 0
    LOW = 1
    HIGH = 2
    MOMENTS = 3
    """The first row of the moments, of which only the lower triangle is valid."""


class ColumnEntry[T](NamedTuple):
    """One row of the table of input columns. Every field is an int64."""

    load: T
    address: T
    stride: T
    """The bytes from one row to the next."""
    prefetch_address: T
    """Where this column's share of the second block starts."""


class Arguments[T](NamedTuple):
    """The kernel's only parameter, an array of int64: counts, and addresses of float64 arrays.

    A stage whose output address is 0 is skipped.
    """

    row_count: T
    """A multiple of the lanes."""
    block_rows: T
    """A multiple of the lanes."""
    column_count: T
    columns: T
    """A `ColumnEntry` for each column."""
    origin: T
    buffer: T
    """A block, transposed: a row for each column, then a row of ones."""
    buffer_stride: T
    """The values from one row of `buffer` to the next."""
    low: T
    """A vector for each column, updated in place. The caller reduces the lanes."""
    high: T
    coefficients: T
    product: T
    scales: T
    codes: T
    """An int64 for each row."""
    code_count: T
    code_sums: T
    """For each code, a value for each row of `buffer`."""
    group_records: T
    """For each code, a record. `scales` then weight the products, and scale nothing else."""
    group_width: T
    """The values in a row of a record: a multiple of `RECORD_TILE`."""
    group_block: T
    """Space for such a row for each row of a block."""
    partial_moments: T
    """A vector for each pair of rows of `buffer`. Only the lower triangle is used."""
    moments: T
    """The same, to which `partial_moments` is added at intervals and at the end."""
