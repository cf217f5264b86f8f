"""Loops, variables and vectors on top of llvmlite, so that the kernel reads like ordinary code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

FLOAT64, FLOAT32, INT64 = ir.DoubleType(), ir.FloatType(), ir.IntType(64)
_INT32, _POINTER = ir.IntType(32), ir.PointerType()


class Integer:
    """An int64 of the generated code: a count, an index or an address. Operators emit code."""

    def __init__(self, builder: Builder, value: Any) -> None:
        self._builder = builder
        self.value: Any = INT64(value) if isinstance(value, int) else value

    def _emit_binary(self, operation: Any, other: Integer | int) -> Integer:
        return Integer(self._builder, operation(self.value, self._builder.to_ir(other)))

    def __add__(self, other: Integer | int) -> Integer:
        return self._emit_binary(self._builder.ir.add, other)

    def __sub__(self, other: Integer | int) -> Integer:
        return self._emit_binary(self._builder.ir.sub, other)

    def __mul__(self, other: Integer | int) -> Integer:
        return self._emit_binary(self._builder.ir.mul, other)


class Variable:
    """A mutable value. It is emitted as a stack slot, which LLVM then keeps in a register."""

    def __init__(self, builder: Any, initial_value: Any) -> None:
        self._builder = builder
        self._type = initial_value.type
        with builder.goto_entry_block():
            self._slot = builder.alloca(self._type)
        self.set(initial_value)

    def get(self) -> Any:
        return self._builder.load(self._slot, typ=self._type)

    def set(self, value: Any) -> None:
        self._builder.store(value, self._slot)


class Builder:
    """Emits a module with one function, `void kernel(int64 address)`, on vectors of `lanes`."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.vector_type = ir.VectorType(FLOAT64, lanes)
        self.zero_vector = self.vector_type(None)
        self.module = ir.Module()
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [INT64]), "kernel")
        function.attributes.add("nounwind")
        self.argument = Integer(self, function.args[0])
        self.ir: Any = ir.IRBuilder(function.append_basic_block())

    def to_ir(self, number: Integer | int) -> Any:
        return INT64(number) if isinstance(number, int) else number.value

    def create_variable(self, initial_value: Any) -> Variable:
        return Variable(self.ir, initial_value)

    # Control flow

    @contextmanager
    def loop(
        self, start: Integer | int, stop: Integer | int, step: Integer | int = 1
    ) -> Iterator[Integer]:
        """Emit `for index in range(start, stop, step)` around the block."""
        counter = self.create_variable(self.to_ir(start))
        body, end = self.ir.append_basic_block(), self.ir.append_basic_block()
        self.ir.cbranch(self.compare(start, "<", stop), body, end)
        self.ir.position_at_end(body)
        index = Integer(self, counter.get())
        yield index
        next_index = index + step
        counter.set(next_index.value)
        self.ir.cbranch(self.compare(next_index, "<", stop), body, end)
        self.ir.position_at_end(end)

    def when(self, left: Integer, operator: str, right: Integer | int) -> Any:
        """Emit `if left operator right` around the block."""
        return self.ir.if_then(self.compare(left, operator, right))

    def compare(self, left: Integer | int, operator: str, right: Integer | int) -> Any:
        return self.ir.icmp_signed(operator, self.to_ir(left), self.to_ir(right))

    def select_minimum(self, left: Integer, right: Integer | int) -> Integer:
        is_less = self.compare(left, "<", right)
        return Integer(self, self.ir.select(is_less, left.value, self.to_ir(right)))

    # Memory

    def load(self, address: Integer, value_type: Any = None) -> Any:
        """Load a `value_type`, by default a vector. The address need not be aligned."""
        pointer = self.ir.inttoptr(address.value, _POINTER)
        return self.ir.load(pointer, typ=value_type or self.vector_type, align=1)

    def store(self, address: Integer, value: Any) -> None:
        self.ir.store(value, self.ir.inttoptr(address.value, _POINTER), align=1)

    def load_integers(self, address: Integer, count: int) -> list[Integer]:
        return [Integer(self, self.load(address + 8 * index, INT64)) for index in range(count)]

    def prefetch(self, address: Integer) -> None:
        """Request the cache line at `address`. This is only a hint, so any address is safe."""
        pointer = self.ir.inttoptr(address.value, _POINTER)
        for_reading, into_l2, as_data = map(_INT32, (0, 2, 1))
        self._call("llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, into_l2, as_data)

    # Vectors

    def shuffle(self, left: Any, right: Any, lanes: Sequence[int]) -> Any:
        """Return the given `lanes` of the concatenation of two vectors."""
        return self.ir.shuffle_vector(left, right, ir.VectorType(_INT32, len(lanes))(list(lanes)))

    def concatenate(self, vectors: Sequence[Any]) -> Any:
        """Concatenate a power of two of vectors."""
        if len(vectors) == 1:
            return vectors[0]
        half = len(vectors) // 2
        left, right = self.concatenate(vectors[:half]), self.concatenate(vectors[half:])
        return self.shuffle(left, right, range(2 * left.type.count))

    def gather(self, scalars: Sequence[Any]) -> Any:
        """Return a vector of `scalars`."""
        vector = ir.VectorType(scalars[0].type, len(scalars))(None)
        for lane, scalar in enumerate(scalars):
            vector = self.ir.insert_element(vector, scalar, _INT32(lane))
        return vector

    def broadcast(self, address: Integer) -> Any:
        """Return a vector with the float64 at `address` in every lane."""
        return self.gather([self.load(address, FLOAT64)] * self.lanes)

    def to_float64(self, vector: Any) -> Any:
        if vector.type.element == INT64:
            return self.ir.sitofp(vector, self.vector_type)
        return vector if vector.type.element == FLOAT64 else self.ir.fpext(vector, self.vector_type)

    def multiply_add(self, left: Any, right: Any, addend: Any) -> Any:
        """Return `left` · `right` + `addend`, in one instruction if the processor has it."""
        return self.call_intrinsic("fmuladd", left, right, addend)

    def call_intrinsic(self, name: str, *vectors: Any) -> Any:
        return self._call(f"llvm.{name}.v{self.lanes}f64", self.vector_type, *vectors)

    def update_bound(self, bound: Variable, operator: str, vector: Any) -> None:
        """Set each lane of `bound` to that of `vector`, where `vector` `operator` `bound` holds."""
        current = bound.get()
        bound.set(self.ir.select(self.ir.fcmp_ordered(operator, vector, current), vector, current))

    def _call(self, name: str, return_type: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.ir.call(function, arguments)
