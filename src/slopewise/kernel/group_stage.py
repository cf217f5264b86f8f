"""The kernel's stage that adds each row of a block to the record of its group.

    transpose the block, so that each row is contiguous
    for each row whose code is in range:
        record = group_records[code]
        update record.low and record.high with the row
        z = (row - record.origin, 1)
        record.moments[i] += z[i] * scale * z, for the lower triangle

Consecutive rows may belong to any groups, so here a vector holds consecutive columns of one row.
The columns are taken `RECORD_TILE` at a time. `layout.RecordRow` describes a record.
"""

from typing import Any

from slopewise.kernel.ir_builder import FLOAT64, Builder, Integer
from slopewise.kernel.layout import RECORD_TILE, Arguments, RecordRow

_PREFETCH_DISTANCE = 8
"""A record is requested this many rows before it is needed, which hides the latency of memory."""
_MAX_CACHED_RECORDS = 512
_CACHE_LINE_BYTES = 64


def emit_group_stage(
    builder: Builder, arguments: Arguments[Integer], first_row: Integer, row_count: Integer
) -> None:
    """Emit the stage for the packed block of `row_count` rows that starts at `first_row`."""
    stage = _GroupStage(builder, arguments)
    stage.emit_transposition(row_count)
    with builder.loop(0, row_count) as row:
        with builder.when(arguments.code_count, ">", _MAX_CACHED_RECORDS):
            stage.emit_prefetch(first_row + row + _PREFETCH_DISTANCE)
        code = stage.load_code(first_row + row)
        with builder.when(code, ">=", 0), builder.when(code, "<", arguments.code_count):
            record = arguments.group_records + code * stage.record_bytes
            values = arguments.group_block + row * stage.row_bytes
            stage.emit_update(record, values, stage.load_scale(first_row + row))


class _GroupStage:
    def __init__(self, builder: Builder, arguments: Arguments[Integer]) -> None:
        self.builder, self.arguments = builder, arguments
        self.height = arguments.column_count + 1
        self.row_bytes = arguments.group_width * 8
        self.record_bytes = self.row_bytes * (self.height + RecordRow.MOMENTS.value)
        self.vector_offsets = range(0, 8 * RECORD_TILE, 8 * builder.lanes)
        """The byte offset of each vector in a tile's row."""

    def load_code(self, row: Integer) -> Integer:
        return self.builder.load_integers(self.arguments.codes + row * 8, 1)[0]

    def load_scale(self, row: Integer) -> Any:
        """Return a vector of the scale of `row`, or else of the buffer's constant 1."""
        builder, arguments = self.builder, self.arguments
        address = builder.create_variable(self._compute_column_address(self.height).value)
        with builder.when(arguments.scales, "!=", 0):
            address.set((arguments.scales + row * 8).value)
        return builder.broadcast(Integer(builder, address.get()))

    def emit_transposition(self, row_count: Integer) -> None:
        """Copy the buffer to `group_block`. The padding of each row repeats the constant."""
        builder, arguments = self.builder, self.arguments
        with builder.loop(0, arguments.group_width, 4) as left:
            columns = [self._compute_column_address(left + index) for index in range(4)]
            with builder.loop(0, row_count) as row:
                values = [builder.load(column + row * 8, FLOAT64) for column in columns]
                address = arguments.group_block + row * self.row_bytes + left * 8
                builder.store(address, builder.gather(values))

    def emit_prefetch(self, row: Integer) -> None:
        """Request the record of `row`, or that of the last row if there is no such row."""
        builder, arguments = self.builder, self.arguments
        code = self.load_code(builder.select_minimum(row, arguments.row_count - 1))
        record = arguments.group_records + code * self.record_bytes
        size = builder.select_minimum(self.record_bytes, 16 * _CACHE_LINE_BYTES)
        with builder.loop(0, size, _CACHE_LINE_BYTES) as offset:
            builder.prefetch(record + offset)

    def emit_update(self, record: Integer, values: Integer, scale: Any) -> None:
        """Add the row at `values`, which becomes z, to `record`: one band of tiles at a time."""
        builder = self.builder
        moments = record + self.row_bytes * RecordRow.MOMENTS.value
        with builder.loop(0, self.height, RECORD_TILE) as top:
            shifted = [
                self._emit_shift(record + top * 8 + offset, values + top * 8 + offset)
                for offset in self.vector_offsets
            ]
            scaled = [builder.ir.fmul(vector, scale) for vector in shifted]
            for index in range(RECORD_TILE):  # The tile on the diagonal.
                with builder.when(top + index, "<", self.height):
                    address = moments + self.row_bytes * (top + index) + top * 8
                    vectors = scaled[: index // builder.lanes + 1]
                    self._emit_products(address, values + (top + index) * 8, vectors)
            with builder.loop(0, top, RECORD_TILE) as left:
                loaded = (
                    builder.load(values + left * 8 + offset) for offset in self.vector_offsets
                )
                scaled = [builder.ir.fmul(vector, scale) for vector in loaded]
                stop = builder.select_minimum(top + RECORD_TILE, self.height)
                with builder.loop(top, stop) as row:
                    address = moments + self.row_bytes * row + left * 8
                    self._emit_products(address, values + row * 8, scaled)

    def _emit_shift(self, origin: Integer, values: Integer) -> Any:
        """Update the bounds below `origin` with the vector at `values`, then shift it in place."""
        builder = self.builder
        vector = builder.load(values)
        # LLVM would turn `update_bound` into masked stores, which AMD's processors run slowly.
        for record_row, function in (RecordRow.LOW, "minnum"), (RecordRow.HIGH, "maxnum"):
            address = origin + self.row_bytes * record_row.value
            builder.store(address, builder.call_intrinsic(function, builder.load(address), vector))
        shifted = builder.ir.fsub(vector, builder.load(origin))
        builder.store(values, shifted)
        return shifted

    def _emit_products(self, sums: Integer, factor_address: Integer, vectors: list[Any]) -> None:
        """Add `vectors`, times the value at `factor_address`, to the consecutive `sums`."""
        builder = self.builder
        factor = builder.broadcast(factor_address)
        for offset, vector in zip(self.vector_offsets, vectors, strict=False):
            total = builder.multiply_add(factor, vector, builder.load(sums + offset))
            builder.store(sums + offset, total)

    def _compute_column_address(self, column: Integer) -> Integer:
        """Return the buffer's row for `column`, or that of the constant if there is no such one."""
        arguments = self.arguments
        column = self.builder.select_minimum(column, arguments.column_count)
        return arguments.buffer + column * arguments.buffer_stride * 8
