"""The array libraries: reading their arrays, running a primitive on them, and handing results back."""

from .base import Library, Term
from .compilers import Container, traceable
from .dispatch import apply, backend, backend_report
from .inspection import describe, host_value, largest, read_integer, unique
from .registry import library_of

__all__ = [
    "Container",
    "Library",
    "Term",
    "apply",
    "backend",
    "backend_report",
    "describe",
    "host_value",
    "largest",
    "library_of",
    "read_integer",
    "traceable",
    "unique",
]
