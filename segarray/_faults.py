"""Errors that a kernel finds after its call has returned.

Each device has one record in pinned host memory. A kernel stores the bad value and a site there,
and the host reads it without waiting.
"""

import atexit
import ctypes
import os
import sys
import threading
from collections.abc import Callable

_SITE_BITS = 12

_messages: list[tuple[type[Exception], str, str, bool]] = []
_lock = threading.RLock()


class Record:
    def __init__(self, address: int, synchronize: Callable[[], None]) -> None:
        self.address = address
        self.value = ctypes.c_int64.from_address(address)
        self.site = ctypes.c_int64.from_address(address + 8)
        self.site.value = 0
        self.synchronize = synchronize


records: list[Record] = []
# A forked child has neither the parent's devices nor its pinned memory.
os.register_at_fork(after_in_child=records.clear)


def site(error: type[Exception], template: str, function: str, bound: int = 0, unsigned: bool = False) -> int:
    """The word with which a kernel names this error. `template` takes `function`, `value` and `bound`."""
    message = (error, template, function, unsigned)
    with _lock:
        if message not in _messages:
            _messages.append(message)
        return bound << _SITE_BITS | _messages.index(message) + 1


def raise_pending() -> None:
    for record in records:
        if record.site.value:
            _raise(record)


def synchronize() -> None:
    for record in records:
        record.synchronize()
    raise_pending()


def _raise(record: Record) -> None:
    # The kernel may still be running, and would report the same fault again.
    record.synchronize()
    with _lock:
        value, word = record.value.value, record.site.value
        record.site.value = 0
    if word:
        bound, number = divmod(word, 1 << _SITE_BITS)
        error, template, function, unsigned = _messages[number - 1]
        text = template.format(function=function, value=value % 2**64 if unsigned else value, bound=bound)
        raise error(f"{text} (found on the GPU after that call had returned)")


def watch(record: Record) -> None:
    records.append(record)
    # Registered last, so that it runs before the array libraries shut down.
    atexit.register(_print_pending)


def _print_pending() -> None:
    try:
        synchronize()
    except (IndexError, ValueError) as error:
        print(f"segarray: {type(error).__name__}: {error}", file=sys.stderr)
