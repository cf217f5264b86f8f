"""The generator of the kernel: one function, for any width, layout and float type.

NumPy would read a matrix once to shift it, twice for its ranges and once more to multiply it. The
kernel reads each block of rows once, into a buffer that fits the cache, and does all else there:

    for each block of rows:
        for each column:                 # pack: convert to float64, shift, and transpose
            buffer[column] = x[block, column] - origin[column]
            update low[column] and high[column]
        if product:     product[block] = coefficients @ buffer
        if records:     add each row's products to its group's record; see `group_stage`
        elif scales:    buffer[-1] = scales[block], and the other rows are multiplied by it
        if code_sums:   code_sums[codes[row]] += buffer[:, row], for each row
        if moments:     moments += buffer @ buffer.T, a tile at a time

The last row of the buffer is the constant 1. Every vector holds consecutive rows of one column, so
no lane is wasted at any width, and the width can be a parameter and not a compile-time constant.
The vectors are explicit, because a compiler may not reorder floating-point sums by itself.

The code calls nothing and has no constants in memory, so it runs at any address without linking.
To read it, print `compiler.compile_to_assembly(target)`.
"""

from itertools import product
from typing import Any

from llvmlite import ir

from slopewise.kernel.group_stage import emit_group_stage
from slopewise.kernel.ir_builder import FLOAT32, FLOAT64, INT64, Builder, Integer
from slopewise.kernel.layout import Arguments, ColumnEntry, Load, Target

_BLOCKS_PER_FLUSH = 64
"""Sums are formed in three levels (a block, this many blocks, all), which bounds their rounding."""
_ELEMENT_TYPES = {"FLOAT64": FLOAT64, "FLOAT32": FLOAT32, "INT64": INT64}


def generate_kernel(target: Target) -> str:
    """Return the LLVM assembly of the kernel for `target`."""
    generator = _KernelGenerator(target)
    generator.emit_kernel()
    return str(generator.builder.module)


class _KernelGenerator:
    """Emits the kernel. Python's own loops run now, and so are unrolled in the generated code."""

    first_row: Integer
    """The index of the current block's first row."""
    row_count: Integer
    """The rows in the current block."""

    def __init__(self, target: Target) -> None:
        self.builder = builder = Builder(target.lanes)
        self.lanes = target.lanes
        self.tile_size = target.tile_size
        self.vector_bytes = 8 * target.lanes
        self.arguments = Arguments(*builder.load_integers(builder.argument, len(Arguments._fields)))
        self.buffer_height = self.arguments.column_count + 1
        self.tile_count = builder.create_variable(INT64(0))
        """The tiles that the current block has finished."""

    def emit_kernel(self) -> None:
        builder, arguments = self.builder, self.arguments
        flush_rows = arguments.block_rows * _BLOCKS_PER_FLUSH
        with builder.loop(0, arguments.row_count, flush_rows) as start:
            stop = builder.select_minimum(start + flush_rows, arguments.row_count)
            with builder.loop(start, stop, arguments.block_rows) as self.first_row:
                self.row_count = builder.select_minimum(stop - self.first_row, arguments.block_rows)
                self._emit_block()
            with builder.when(arguments.moments, "!=", 0):
                self._emit_flush()
        builder.ir.ret_void()

    def _emit_block(self) -> None:
        builder, arguments = self.builder, self.arguments
        with builder.loop(0, arguments.column_count) as column:
            entry = self._load_column_entry(column)
            for load in Load:
                if load != Load.NONE:
                    with builder.when(entry.load, "==", load.value):
                        self._emit_packing(column, entry, load)
        with builder.when(arguments.product, "!=", 0):
            self._emit_product()
        with builder.when(arguments.group_records, "!=", 0):
            emit_group_stage(builder, arguments, self.first_row, self.row_count)
        with (
            builder.when(arguments.scales, "!=", 0),
            builder.when(arguments.group_records, "==", 0),
        ):
            self._emit_scaling()
        with builder.when(arguments.code_sums, "!=", 0):
            self._emit_code_sums()
        with builder.when(arguments.moments, "!=", 0):
            self._emit_tiles()

    def _load_column_entry(self, column: Integer) -> ColumnEntry[Integer]:
        field_count = len(ColumnEntry._fields)
        address = self.arguments.columns + column * (8 * field_count)
        return ColumnEntry(*self.builder.load_integers(address, field_count))

    def _compute_buffer_address(self, column: Integer) -> Integer:
        return self.arguments.buffer + column * self.arguments.buffer_stride * 8

    def _compute_prefetch_address(self, column: Integer) -> Integer:
        """Return where `column`'s share of the next block starts."""
        entry = self._load_column_entry(column)
        return entry.prefetch_address + self.first_row * entry.stride

    def _emit_packing(self, first_column: Integer, entry: ColumnEntry[Integer], load: Load) -> None:
        """Copy one column of the block, or a pair, into the buffer, and update its bounds.

        A comparison with NaN is false, so NaN leaves the bounds unchanged. It shows in the sums.
        """
        builder, arguments = self.builder, self.arguments
        columns = [first_column, first_column + 1] if "PAIR" in load.name else [first_column]
        origins = [builder.broadcast(arguments.origin + column * 8) for column in columns]
        outputs = [self._compute_buffer_address(column) for column in columns]
        prefetches = [self._compute_prefetch_address(column) for column in columns]
        low_addresses = [arguments.low + column * self.vector_bytes for column in columns]
        high_addresses = [arguments.high + column * self.vector_bytes for column in columns]
        lows = [builder.create_variable(builder.load(address)) for address in low_addresses]
        highs = [builder.create_variable(builder.load(address)) for address in high_addresses]
        source = entry.address + self.first_row * entry.stride
        with builder.loop(0, self.row_count, self.lanes) as row:
            vectors = self._load_vectors(source + row * entry.stride, entry.stride, load)
            for index, vector in enumerate(vectors):
                shifted = builder.ir.fsub(vector, origins[index])
                builder.store(outputs[index] + row * 8, shifted)
                builder.update_bound(lows[index], "<", shifted)
                builder.update_bound(highs[index], ">", shifted)
                builder.prefetch(prefetches[index] + row * 8)
        for address, bound in zip(low_addresses + high_addresses, lows + highs, strict=True):
            builder.store(address, bound.get())

    def _load_vectors(self, address: Integer, stride: Integer, load: Load) -> list[Any]:
        """Load a float64 vector of consecutive rows, for one column or for each of a pair.

        These are the only reads of the input, and each covers exactly the values that it uses.
        """
        builder, lanes = self.builder, self.lanes
        access, _separator, type_name = load.name.partition("_")
        element_type = _ELEMENT_TYPES[type_name]
        if access == "CONTIGUOUS":
            return [builder.to_float64(builder.load(address, ir.VectorType(element_type, lanes)))]
        row_addresses = [address + stride * lane for lane in range(lanes)]
        if access == "STRIDED":
            scalars = [builder.load(row, element_type) for row in row_addresses]
            return [builder.to_float64(builder.gather(scalars))]
        # From the rows (a₀ b₀), (a₁ b₁), … form a₀ b₀ a₂ b₂ and a₁ b₁ a₃ b₃. Interleaving their
        # even lanes gives a₀ a₁ a₂ a₃, and their odd lanes b₀ b₁ b₂ b₃, in an instruction each.
        pairs = [builder.load(row, ir.VectorType(element_type, 2)) for row in row_addresses]
        even_rows = builder.to_float64(builder.concatenate(pairs[::2]))
        odd_rows = builder.to_float64(builder.concatenate(pairs[1::2]))
        even_lanes = [lane + offset for lane in range(0, lanes, 2) for offset in (0, lanes)]
        odd_lanes = [lane + 1 for lane in even_lanes]
        return [builder.shuffle(even_rows, odd_rows, order) for order in (even_lanes, odd_lanes)]

    def _emit_product(self) -> None:
        """Store each row's dot product with the coefficients."""
        builder, arguments = self.builder, self.arguments
        output = arguments.product + self.first_row * 8
        with builder.loop(0, self.row_count, self.lanes) as row:
            total = builder.create_variable(builder.zero_vector)
            with builder.loop(0, arguments.column_count) as column:
                values = builder.load(self._compute_buffer_address(column) + row * 8)
                coefficient = builder.broadcast(arguments.coefficients + column * 8)
                total.set(builder.multiply_add(values, coefficient, total.get()))
            builder.store(output + row * 8, total.get())

    def _emit_scaling(self) -> None:
        """Multiply each row of the block, with its constant, by its scale."""
        builder, arguments = self.builder, self.arguments
        scales = arguments.scales + self.first_row * 8
        constants = self._compute_buffer_address(arguments.column_count)
        with builder.loop(0, self.row_count * 8, self.vector_bytes) as offset:
            scale = builder.load(scales + offset)
            builder.store(constants + offset, scale)
            with builder.loop(0, arguments.column_count) as column:
                address = self._compute_buffer_address(column) + offset
                builder.store(address, builder.ir.fmul(builder.load(address), scale))

    def _emit_code_sums(self) -> None:
        """Add each row of the block to the sums of its code, unless that is out of range."""
        builder, arguments = self.builder, self.arguments
        with builder.loop(0, self.row_count) as row:
            (code,) = builder.load_integers(arguments.codes + (self.first_row + row) * 8, 1)
            with builder.when(code, ">=", 0), builder.when(code, "<", arguments.code_count):
                sums = arguments.code_sums + code * self.buffer_height * 8
                with builder.loop(0, self.buffer_height) as column:
                    value = builder.load(self._compute_buffer_address(column) + row * 8, FLOAT64)
                    total = builder.load(sums + column * 8, FLOAT64)
                    builder.store(sums + column * 8, builder.ir.fadd(total, value))

    def _emit_tiles(self) -> None:
        """Cover the lower triangle of the moments with tiles. The last band may be lower."""
        builder, size = self.builder, self.tile_size
        self.tile_count.set(INT64(0))
        with builder.loop(0, self.buffer_height, size) as top:
            band_height = builder.select_minimum(self.buffer_height - top, size)
            for height in range(1, size + 1):
                with builder.when(band_height, "==", height):
                    with builder.loop(0, top, size) as left:
                        self._emit_tile(top, left, height)
                    self._emit_tile(top, top, height)

    def _emit_tile(self, top: Integer, left: Integer, height: int) -> None:
        """Add the block's products of `height` columns from `top` with those from `left`.

        As in BLAS, the sums stay in registers and each load feeds several multiplications, so the
        arithmetic units are the limit. Memory is idle meanwhile, so the next block is prefetched.
        """
        builder, arguments = self.builder, self.arguments
        is_diagonal = left is top
        cells = product(range(height), range(self.tile_size))
        sums = {
            (i, j): builder.create_variable(builder.zero_vector)
            for i, j in cells
            if j <= i or not is_diagonal
        }
        tile_index = Integer(builder, self.tile_count.get())
        self.tile_count.set((tile_index + 1).value)
        prefetched_column = builder.select_minimum(tile_index, arguments.column_count - 1)
        prefetch = self._compute_prefetch_address(prefetched_column)
        tops = [self._compute_buffer_address(top + i) for i in range(height)]
        lefts = [self._compute_buffer_address(left + j) for j in range(self.tile_size)]
        with builder.loop(0, self.row_count * 8, self.vector_bytes) as offset:
            top_values = left_values = [builder.load(address + offset) for address in tops]
            if not is_diagonal:
                left_values = [builder.load(address + offset) for address in lefts]
            for (i, j), total in sums.items():
                total.set(builder.multiply_add(top_values[i], left_values[j], total.get()))
            builder.prefetch(prefetch + offset)
        corner = arguments.partial_moments + (top * self.buffer_height + left) * self.vector_bytes
        for (i, j), total in sums.items():
            address = corner + (self.buffer_height * i + j) * self.vector_bytes
            builder.store(address, builder.ir.fadd(builder.load(address), total.get()))

    def _emit_flush(self) -> None:
        """Add the partial moments to the moments, and reset them."""
        builder, arguments = self.builder, self.arguments
        size = self.buffer_height * self.buffer_height * self.vector_bytes
        with builder.loop(0, size, self.vector_bytes) as offset:
            partial, total = arguments.partial_moments + offset, arguments.moments + offset
            builder.store(total, builder.ir.fadd(builder.load(total), builder.load(partial)))
            builder.store(partial, builder.zero_vector)
