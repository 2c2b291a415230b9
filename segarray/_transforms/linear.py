"""A derivative is a linear map. Forward mode pushes a tangent through it, and reverse mode pulls a cotangent back."""

from collections.abc import Callable
from typing import Any, NamedTuple

Step = Callable[[Any], Any]


class Linear(NamedTuple):
    push: Step
    #: The transpose of `push`.
    pull: Step

    def then(self, later: "Linear") -> "Linear":
        return Linear(lambda t: later.push(self.push(t)), lambda g: self.pull(later.pull(g)))

    def plus(self, other: "Linear") -> "Linear":
        return Linear(lambda t: self.push(t) + other.push(t), lambda g: self.pull(g) + other.pull(g))


#: By the name of an input. One that is missing has a derivative of zero.
Maps = dict[str, Linear]


def symmetric(step: Step) -> Linear:
    return Linear(step, step)


def scaled(factor: Any) -> Linear:
    return symmetric(lambda v: v * factor)


IDENTITY = symmetric(lambda v: v)
