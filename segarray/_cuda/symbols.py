"""Integers that record what is done with them, so that a plan can be worked out again for other sizes.

Planning takes hundreds of Python calls, and minibatches bring new sizes at each step. Run on symbols, it leaves a
few lines of arithmetic, and a condition for each branch that it took. A symbol is no `int`: code that needs its very
value must ask for it, which makes that value one more condition.
"""

import operator
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any


class Recording:
    def __init__(self, sizes: Sequence[int]) -> None:
        self.symbols = [Symbol(self, f"size{at}", size) for at, size in enumerate(sizes)]
        self._names: dict[str, str] = {}
        #: As a dictionary, so that none repeats.
        self._lines: dict[str, None] = {}

    def compute(self, expression: str, value: Any) -> "Symbol":
        name = self._names.setdefault(expression, f"step{len(self._names)}")
        self._lines[f"{name} = {expression}"] = None
        return Symbol(self, name, value)

    def require(self, expression: str, value: Any) -> Any:
        self._lines[f"if ({expression}) != {value!r}: return None"] = None
        return value

    def function(self, outcome: object) -> Callable[..., Any]:
        """From sizes to `outcome`, a nest of numbers and symbols, or to None if a condition fails."""
        lines = f"def replay({', '.join(map(repr, self.symbols))}):", *self._lines, f"return {outcome!r}"
        scope: dict[str, Any] = {}
        exec("\n    ".join(lines), scope)
        replay: Callable[..., Any] = scope.pop("replay")
        return replay


@Integral.register
class Symbol:
    __slots__ = "name", "recording", "value"

    def __init__(self, recording: Recording, name: str, value: Any) -> None:
        self.recording, self.name, self.value = recording, name, value

    def __repr__(self) -> str:
        return self.name

    def __neg__(self) -> "Symbol":
        return self.recording.compute(f"-{self}", -self.value)

    def __abs__(self) -> "Symbol":
        return self.recording.compute(f"abs({self})", abs(self.value))

    def __bool__(self) -> Any:
        return self.recording.require(f"{self} != 0", self.value != 0)

    def __index__(self) -> Any:
        return self.recording.require(f"int({self})", int(self.value))

    def __hash__(self) -> int:
        return hash(self.__index__())

    def bit_length(self) -> Any:
        return self.recording.require(f"{self}.bit_length()", self.value.bit_length())


def _method(name: str, sign: str, record: Callable[[Recording, str, Any], Any], reflected: bool = False) -> Any:
    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(other, (int, float, Symbol)):
            return NotImplemented
        left, right = (other, self) if reflected else (self, other)
        value = getattr(operator, name)(*[each.value if isinstance(each, Symbol) else each for each in (left, right)])
        return record(self.recording, f"({left!r}) {sign} ({right!r})", value)

    return method


_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
for _name, _sign in (_ARITHMETIC | {"lshift": "<<", "rshift": ">>", "or": "|"}).items():
    setattr(Symbol, f"__{_name}__", _method(f"__{_name}__", _sign, Recording.compute))
    setattr(Symbol, f"__r{_name}__", _method(f"__{_name}__", _sign, Recording.compute, reflected=True))
for _name, _sign in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}.items():
    setattr(Symbol, f"__{_name}__", _method(_name, _sign, Recording.require))
