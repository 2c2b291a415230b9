"""Each operation's derivative and batching rule, written once for every library that has such transformations.

The rules call only differentiable operations, so they hold to the second order and in any mix of modes.
"""

from .batching import batch
from .calls import Call, Ops
from .derivatives import is_differentiable, pull_back, push_forward, reads

__all__ = ["Call", "Ops", "batch", "is_differentiable", "pull_back", "push_forward", "reads"]
