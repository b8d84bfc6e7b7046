"""A small language of vectors and loops, in which the kernels are written. It compiles to machine code with llvmlite.

A kernel is a Python function that runs once, at compile time. Each operation on a :class:`Value` appends one LLVM
instruction to the kernel's :class:`Code`, so a Python loop is unrolled, and ``code.range`` makes a loop that stays.
No optimiser runs, so what is written is what is executed.
"""

from __future__ import annotations

import contextlib
import ctypes
import inspect
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm

LANE = 16
"""Bytes. Processors shuffle bytes quickly only within each such part of a vector."""


class InstructionSet(NamedTuple):
    vector_bytes: int
    cpu: str
    """LLVM's name for the oldest processor that has it."""
    features: tuple[str, ...]
    byte_shuffle: str | None
    """The intrinsic for it, if there is one."""


_AVX2 = ('avx2', 'fma', 'bmi', 'bmi2', 'f16c', 'lzcnt', 'movbe')
_AVX512 = (*_AVX2, 'avx512f', 'avx512bw', 'avx512cd', 'avx512dq', 'avx512vl')
INSTRUCTION_SETS = {
    'avx512': InstructionSet(64, 'x86-64-v4', _AVX512, 'llvm.x86.avx512.pshuf.b.512'),
    'avx2': InstructionSet(32, 'x86-64-v3', _AVX2, 'llvm.x86.avx2.pshuf.b'),
    'portable': InstructionSet(16, '', (), None),
}


def supported_instruction_sets() -> list[str]:
    """Return the names of those that this processor runs, the fastest first."""
    features = llvm.get_host_cpu_features()
    return [name for name, each in INSTRUCTION_SETS.items() if all(map(features.get, each.features))]


class Type(NamedTuple):
    """The type of one number."""

    llvm: str
    size: int
    kind: str
    """'u' for unsigned, 's' for signed, and 'f' for floating point. LLVM's instructions begin with these letters."""


BOOL = Type('i1', 0, 'u')
U8 = Type('i8', 1, 'u')
U16 = Type('i16', 2, 'u')
I16 = Type('i16', 2, 's')
U32 = Type('i32', 4, 'u')
I32 = Type('i32', 4, 's')
I64 = Type('i64', 8, 's')
F32 = Type('float', 4, 'f')
F64 = Type('double', 8, 'f')


def _spelling(dtype: Type, count: int) -> str:
    return dtype.llvm if count == 1 else f'<{count} x {dtype.llvm}>'


def _literal(number: float, dtype: Type) -> str:
    if dtype.kind != 'f':
        return str(int(number))
    if dtype == F32:
        (number,) = struct.unpack('f', struct.pack('f', number))
    return '0x' + struct.pack('>d', number).hex()


def _operator(instruction: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        left, right = self.code.matched(*((other, self) if reflected else (self, other)))
        kind = left.dtype.kind
        by_kind = {'shr': 'ashr' if kind == 's' else 'lshr', 'div': f'{kind}div', 'rem': f'{kind}rem'}
        name = by_kind.get(instruction) or (f'f{instruction} contract' if kind == 'f' else instruction)
        return self.code.emit(f'{name} {left}, {right.name}', left.dtype, left.count)

    return apply


def _comparison(relation: str) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        left, right = self.code.matched(self, other)
        kind = left.dtype.kind
        integers = f'icmp {relation}' if relation in ('eq', 'ne') else f'icmp {kind}{relation}'
        name = f'fcmp o{relation}' if kind == 'f' else integers
        return self.code.emit(f'{name} {left}, {right.name}', BOOL, left.count)

    return apply


class Value:
    """``count`` numbers of one type, in registers. Integers wrap around. A single number broadcasts, as in numpy."""

    def __init__(self, code: Code, name: str, dtype: Type, count: int = 1) -> None:
        self.code = code
        self.name = name
        self.dtype = dtype
        self.count = count

    def __str__(self) -> str:
        return f'{_spelling(self.dtype, self.count)} {self.name}'

    def __bool__(self) -> bool:
        raise TypeError('The value is known only when the kernel runs. Use select or code.when.')

    __add__ = __radd__ = _operator('add')
    __mul__ = __rmul__ = _operator('mul')
    __sub__ = _operator('sub')
    __rsub__ = _operator('sub', reflected=True)
    __truediv__ = _operator('div')
    __rtruediv__ = _operator('div', reflected=True)
    __mod__ = _operator('rem')
    __lshift__ = _operator('shl')
    __rshift__ = _operator('shr')
    __and__ = _operator('and')
    __or__ = _operator('or')
    __lt__ = _comparison('lt')
    __gt__ = _comparison('gt')
    __eq__ = _comparison('eq')  # type: ignore[assignment]
    __ne__ = _comparison('ne')  # type: ignore[assignment]

    def __abs__(self) -> Value:
        return maximum(self, 0 - self)

    def __getitem__(self, index: Value | int) -> Value:
        position = index if isinstance(index, Value) else f'i32 {index}'
        return self.code.emit(f'extractelement {self}, {position}', self.dtype)

    def astype(self, dtype: Type) -> Value:
        """Convert each number. Floats lose their fraction, and integers the bits that don't fit."""
        old = self.dtype
        if old.llvm == dtype.llvm:
            return Value(self.code, self.name, dtype, self.count)
        if old.kind == dtype.kind == 'f':
            name = 'fpext' if dtype.size > old.size else 'fptrunc'
        elif 'f' in (old.kind, dtype.kind):
            name = f'fpto{dtype.kind}i' if old.kind == 'f' else f'{old.kind}itofp'
        elif dtype.size > old.size:
            name = 'sext' if old.kind == 's' else 'zext'
        else:
            name = 'trunc'
        return self.code.emit(f'{name} {self} to {_spelling(dtype, self.count)}', dtype, self.count)

    def view(self, dtype: Type) -> Value:
        """Read the same bytes as numbers of another type."""
        count = self.count * self.dtype.size // dtype.size
        return self.code.emit(f'bitcast {self} to {_spelling(dtype, count)}', dtype, count)


class Array(NamedTuple):
    """Numbers in memory. Nothing checks an index."""

    address: Value
    dtype: Type

    def at(self, index: Value | int) -> Array:
        """Return the part from ``index`` on."""
        return Array(self.address + index * self.dtype.size, self.dtype)

    def view(self, dtype: Type) -> Array:
        return Array(self.address, dtype)

    def load(self, index: Value | int = 0, count: int = 1) -> Value:
        spelling = _spelling(self.dtype, count)
        return self.address.code.emit(f'load {spelling}, {self._pointer(index, spelling)}, align 1', self.dtype, count)

    def store(self, index: Value | int, value: Value, streaming: bool = False) -> None:
        """Write ``value`` from ``index`` on.

        With ``streaming``, write past the processor's caches, at an address that the vector's size divides.
        """
        value = value.astype(self.dtype)
        pointer = self._pointer(index, _spelling(self.dtype, value.count))
        manner = f'align {value.count * self.dtype.size}, !nontemporal !{{i32 1}}' if streaming else 'align 1'
        self.address.code.lines.append(f'store {value}, {pointer}, {manner}')

    def copy_from(self, other: Array, count: Value) -> None:
        size = count * self.dtype.size
        self.address.code.call('memcpy', [self._pointer(0, 'i8'), other._pointer(0, 'i8'), size])

    def fill_bytes(self, byte: Value, count: Value) -> None:
        self.address.code.call('memset', [self._pointer(0, 'i8'), byte.astype(I32), count])

    def prefetch(self, index: Value) -> None:
        """Ask for memory that will be read soon. Any address will do."""
        self.address.code.call('llvm.prefetch.p0i8', [self._pointer(index, 'i8'), 'i32 0', 'i32 3', 'i32 1'])

    def _pointer(self, index: Value | int, spelling: str) -> str:
        pointer = 'ptr' if llvm.llvm_version_info >= (17,) else f'{spelling}*'
        return f'{pointer} {self.address.code.emit(f"inttoptr {self.at(index).address} to {pointer}", I64).name}'


class Code:
    """The instructions of one kernel, as they are written."""

    def __init__(self, instruction_set: InstructionSet) -> None:
        self.instruction_set = instruction_set
        self.lines = ['start:']
        self.declarations: set[str] = set()
        self._block = 'start'
        self._numbers = itertools.count()

    def count_of(self, dtype: Type) -> int:
        """Return how many numbers of this type fill a register."""
        return self.instruction_set.vector_bytes // dtype.size

    def emit(self, instruction: str, dtype: Type, count: int = 1) -> Value:
        name = f'%v{next(self._numbers)}'
        self.lines.append(f'{name} = {instruction}')
        return Value(self, name, dtype, count)

    def call(self, function: str, arguments: Sequence[Any], like: Value | None = None) -> Any:
        """Call a function of C's or LLVM's. It returns a value of the same type as ``like``, or nothing."""
        result = 'void' if like is None else _spelling(like.dtype, like.count)
        types = ', '.join(str(argument).rpartition(' ')[0] for argument in arguments)
        self.declarations.add(f'declare {result} @{function}({types})')
        instruction = f'call {result} @{function}({", ".join(map(str, arguments))})'
        return self.lines.append(instruction) if like is None else self.emit(instruction, like.dtype, like.count)

    def constant(self, numbers: Sequence[float], dtype: Type) -> Value:
        if len(numbers) == 1:
            return Value(self, _literal(numbers[0], dtype), dtype)
        items = ', '.join(f'{dtype.llvm} {_literal(number, dtype)}' for number in numbers)
        return Value(self, f'<{items}>', dtype, len(numbers))

    def matched(self, *operands: Any) -> list[Value]:
        """Give Python's numbers the type of the values among ``operands``, and broadcast them all."""
        values = [each for each in operands if isinstance(each, Value)]
        (dtype,) = {value.dtype for value in values} or {I64}
        count = max((value.count for value in values), default=1)
        return [
            each.code.repeated(each, count) if isinstance(each, Value) else self.constant([each] * count, dtype)
            for each in operands
        ]

    def repeated(self, value: Value, count: int) -> Value:
        if value.count == count:
            return value
        first = self.emit(f'insertelement {_spelling(value.dtype, 2)} undef, {value}, i32 0', value.dtype, 2)
        return pick([first, first], [0] * count)

    def range(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Yield once. The body of the ``for`` statement becomes that of a loop in the kernel."""
        number = next(self._numbers)
        first, end = self.matched(start, stop)
        before = self._block
        self._begin(f'test{number}')
        index = self.emit(f'phi i64 [{first.name}, %{before}], [%next{number}, %step{number}]', I64)
        self._begin(f'body{number}', f'br {index < end}, label %body{number}, label %done{number}')
        yield index
        self._begin(f'step{number}')
        self.lines.append(f'%next{number} = add {index}, {step}')
        self._begin(f'done{number}', f'br label %test{number}')

    def blocks(self, start: Value | int, stop: Value, count: int) -> Iterator[tuple[Value, int]]:
        """Go through a range ``count`` at a time, and its rest in smaller steps. Yield the index and the step."""
        for step in sorted({count, min(count, 4), 1}, reverse=True):
            end = stop - ((stop - start) & (step - 1))
            for index in self.range(start, end, step):
                yield index, step
            start = end

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        number = next(self._numbers)
        self._begin(f'then{number}', f'br {condition}, label %then{number}, label %done{number}')
        yield
        self._begin(f'done{number}')

    def finish_streaming(self) -> None:
        """Make streamed stores visible to other threads, as ordinary ones are."""
        self.lines.append('fence seq_cst')

    def _begin(self, block: str, branch: str | None = None) -> None:
        self.lines += [branch or f'br label %{block}', f'{block}:']
        self._block = block


def select(condition: Value, chosen: Any, otherwise: Any) -> Value:
    first, second = condition.code.matched(chosen, otherwise)
    count = max(condition.count, first.count)
    first, second = (condition.code.repeated(value, count) for value in (first, second))
    return condition.code.emit(f'select {condition}, {first}, {second}', first.dtype, count)


def minimum(value: Value, other: Any) -> Value:
    """Return ``other`` where ``value`` is not a number."""
    value, other = value.code.matched(value, other)
    return select(value < other, value, other)


def maximum(value: Value, other: Any) -> Value:
    """Return ``other`` where ``value`` is not a number."""
    value, other = value.code.matched(value, other)
    return select(value > other, value, other)


def clip(value: Value, least: Any, most: Any) -> Value:
    return minimum(maximum(value, least), most)


def multiply_high(value: Value, factor: Any) -> Value:
    """Return ``value * factor >> 16`` of unsigned 16-bit numbers, which is one instruction."""
    value, factor = value.code.matched(value, factor)
    return (value.astype(U32) * factor.astype(U32) >> 16).astype(U16)


def pick(pair: Sequence[Value], indices: Sequence[int]) -> Value:
    """Return the numbers at these places of two vectors laid end to end."""
    first, second = pair
    instruction = f'shufflevector {first}, {second}, {first.code.constant(indices, I32)}'
    return first.code.emit(instruction, first.dtype, len(indices))


def pick_in_lanes(pair: Sequence[Value], indices: Sequence[int]) -> Value:
    """As :func:`pick`, for each lane on its own. ``indices`` count through one lane of each vector."""
    count = pair[0].count
    width = len(indices)
    places = [index if index < width else index - width + count for index in indices]
    return pick(pair, [lane + place for lane in range(0, count, width) for place in places])


def concatenate(parts: Sequence[Value]) -> Value:
    """Join vectors or single numbers, of which there are a power of two."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    first = concatenate(parts[:half])
    second = concatenate(parts[half:])
    if first.count == 1:
        return first.code.emit(f'insertelement {first.code.repeated(first, 2)}, {second}, i32 1', first.dtype, 2)
    return pick([first, second], range(2 * first.count))


def shuffle_bytes(values: Value, indices: Value) -> Value:
    """Return the byte that each index, from 0 to 15, names within its own lane."""
    intrinsic = values.code.instruction_set.byte_shuffle
    if intrinsic:
        return values.code.call(intrinsic, [values, indices], like=values)
    return concatenate([values[indices[place]] for place in range(LANE)])


def compile_kernel(kernel: Callable[..., None], instruction_set: str) -> Callable[..., None]:
    """Return ``kernel`` as machine code. It takes the same arguments but the first, and releases the GIL.

    Each argument is an ``I64``, unless it is annotated as ``Float``. An address is passed as an integer.
    """
    code = Code(INSTRUCTION_SETS[instruction_set])
    parameters = list(inspect.signature(kernel).parameters.values())[1:]
    arguments = [Value(code, f'%in.{each.name}', F64 if each.annotation == 'Float' else I64) for each in parameters]
    kernel(code, *arguments)
    header = f'define void @kernel({", ".join(map(str, arguments))}) nounwind {{'
    module = llvm.parse_assembly('\n'.join([*code.declarations, header, *code.lines, 'ret void', '}']))
    module.verify()

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(code.instruction_set.cpu, jit=True)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    types = [ctypes.c_double if argument.dtype == F64 else ctypes.c_int64 for argument in arguments]
    function = ctypes.CFUNCTYPE(None, *types)(engine.get_function_address('kernel'))
    function.engine = engine  # type: ignore[attr-defined]  # It owns the code.
    return function


Float = Value
"""Marks an argument of a kernel as a double."""
