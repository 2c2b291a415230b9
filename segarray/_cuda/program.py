"""A primitive planned for fixed layouts: its scratch size and its launches, ready to replay."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import _faults
from .._primitives import Primitive
from .._types import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INTEGERS, DType, Shape, Spec
from .device import Device, Kernel, Launcher, Variant
from .layout import Layout

_TYPE_NAMES: dict[DType, str] = {BOOL: "b8", FLOAT16: "f16", BFLOAT16: "bf16", FLOAT32: "f32", FLOAT64: "f64"}
_TYPE_NAMES |= {dtype: f"{dtype.kind}{8 * dtype.itemsize}" for dtype in INTEGERS}
_SCRATCH_ALIGNMENT = 256
_MOST_PACKED = 8


class Pointer(NamedTuple):
    """An address that is known only at the call: `offset` bytes into one of the call's buffers."""

    slot: int
    offset: int = 0

    def moved(self, size: int) -> "Pointer":
        return Pointer(self.slot, self.offset + size)


class Operand(NamedTuple):
    pointer: Pointer
    layout: Layout


#: A field of a kernel's `Arguments`. Each takes 8 bytes; None is a null pointer.
Argument = int | Pointer | None


#: A launch's blocks, its words, and for each pointer its word, slot and offset.
_Arguments = tuple[int, list[int], list[tuple[int, int, int]]]
#: A launch, the address of its filled words, and those words.
_Packed = tuple[Launcher, int, object]


def divide_up(count: int, divisor: int) -> int:
    return -(-count // divisor)


def floor_power_of_two(count: int) -> int:
    return 1 << count.bit_length() - 1


def ceil_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def bits_of(value: ArrayLike) -> int:
    """A scalar of at most 8 bytes as a field of `Arguments`."""
    return int.from_bytes(np.asarray(value).tobytes(), "little", signed=True)


def repeated_bits(value: ArrayLike, dtype: DType) -> list[int]:
    """Two fields of `Arguments`, filled with copies of a scalar."""
    words: list[int] = np.full(16 // dtype.itemsize, value, dtype).view(np.int64).tolist()
    return words


@cache
def _variant(name: str, threads: int, *defines: tuple[str, DType | str | int]) -> Variant:
    macros = [
        (macro, value if isinstance(value, str) else int(value) if isinstance(value, int) else _TYPE_NAMES[value])
        for macro, value in defines
    ]
    return Variant(name, (("THREADS", threads), *macros))


class Program:
    """The call's buffers are its inputs, then its results, then its scratch."""

    def __init__(
        self, device: Device, primitive: Primitive, layouts: Sequence[Layout | None], quiet: bool = False
    ) -> None:
        self.device = device
        self.primitive = primitive
        #: Faults show only as NaN.
        self.quiet = quiet
        self.inputs = [layout and Operand(Pointer(slot), layout) for slot, layout in enumerate(layouts)]
        inputs = len(layouts)
        self.results = [Operand(Pointer(inputs + i), Layout.dense(*spec)) for i, spec in enumerate(primitive.results)]
        self.result_specs = list(primitive.results)
        self.scratch_bytes = self._scratch_used = 0
        #: Inputs, by slot, that their owner must first copy to a dense array of this shape and dtype.
        self.copies: dict[int, Spec] = {}
        self._scratch_slot = inputs + len(self.results)
        self._kernels: list[tuple[Kernel, bool]] = []
        self._arguments: list[_Arguments] = []
        #: By the call's addresses, which a memory pool repeats.
        self._packed: dict[tuple[int, ...], list[_Packed]] = {}

    def dense(self, operand: Operand, dtype: DType | None = None, shape: Shape | None = None) -> Operand:
        """`operand` as a C-contiguous array of `dtype`, broadcast to `shape`, through a copy if it is not one."""
        layout = operand.layout
        spec = Spec(layout.shape if shape is None else shape, layout.dtype if dtype is None else dtype)
        if layout.is_dense and spec == layout.spec:
            return operand
        assert operand.pointer.slot < len(self.inputs)
        self.copies[operand.pointer.slot] = spec
        return Operand(operand.pointer, Layout.dense(*spec))

    def scratch(self, size: int) -> Pointer:
        """`size` bytes that hold anything when the call starts."""
        start = self._scratch_used
        self._scratch_used += -(-size // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        self.scratch_bytes = max(self.scratch_bytes, self._scratch_used)
        return Pointer(self._scratch_slot, start)

    @contextmanager
    def borrowing(self) -> Iterator[None]:
        """Later launches may reuse the scratch that is taken within."""
        used = self._scratch_used
        yield
        self._scratch_used = used

    def temporary(self, shape: Shape, dtype: DType) -> Operand:
        layout = Layout.dense(shape, dtype)
        return Operand(self.scratch(layout.size * dtype.itemsize), layout)

    def kernel(self, name: str, threads: int, shared: int = 0, **defines: DType | str | int) -> Kernel:
        return self.device.kernel(_variant(name, threads, *defines.items()), threads, int(shared))

    def fault(
        self, error: type[Exception], template: str, bound: int = 0, unsigned: bool = False
    ) -> tuple[Argument, int]:
        """The two fields of a `Fault`."""
        site = _faults.site(error, template, self.primitive.function, bound, unsigned)
        return self.scratch(16) if self.quiet else self.device.faults.address, site

    def launch(self, kernel: Kernel, blocks: int, *arguments: Argument, cooperative: bool = False) -> None:
        # The first word will point at the rest, which is the driver's form for a list of one argument.
        words, pointers = [0], []
        for value in arguments:
            if isinstance(value, Pointer):
                pointers.append((len(words), *value))
                value = 0
            words.append(0 if value is None else value)
        self._kernels.append((kernel, cooperative))
        self._arguments.append((blocks, words, pointers))

    def sizes(self) -> tuple[list[Shape], list[Shape], int, list[_Arguments]]:
        """All that can differ between two programs of the same launches."""
        results, copies = ([spec.shape for spec in specs] for specs in (self.result_specs, self.copies.values()))
        return results, copies, self.scratch_bytes, self._arguments

    def resized(
        self, results: list[Shape], copies: list[Shape], scratch_bytes: int, arguments: list[_Arguments]
    ) -> "Program":
        """One that can only be run: its `primitive`, `inputs` and `results` keep their old sizes."""
        other = object.__new__(Program)
        other.__dict__.update(self.__dict__, scratch_bytes=scratch_bytes, _arguments=arguments, _packed={})
        other.__dict__.pop("_launches", None)
        other.result_specs = [Spec(shape, old.dtype) for shape, old in zip(results, self.result_specs, strict=True)]
        pairs = zip(copies, self.copies.items(), strict=True)
        other.copies = {slot: Spec(shape, old.dtype) for shape, (slot, old) in pairs}
        return other

    @cached_property
    def _launches(self) -> list[tuple[Launcher, "array[int]", list[tuple[int, int, int]]]]:
        return [
            (self.device.launcher(kernel, blocks, cooperative), array("q", words), pointers)
            for (kernel, cooperative), (blocks, words, pointers) in zip(self._kernels, self._arguments, strict=True)
        ]

    def _pack(self, addresses: tuple[int, ...]) -> list[_Packed]:
        packed: list[_Packed] = []
        for launch, template, pointers in self._launches:
            words = template[:]
            for at, slot, offset in pointers:
                words[at] = addresses[slot] + offset
            address = words.buffer_info()[0]
            words[0] = address + 8
            packed.append((launch, address, words))
        if len(self._packed) >= _MOST_PACKED:
            self._packed.clear()
        self._packed[addresses] = packed
        return packed

    def run(self, stream: int, *addresses: int) -> None:
        for launch, address, _ in self._packed.get(addresses) or self._pack(addresses):
            launch(stream, address)
