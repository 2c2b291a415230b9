"""Finding the library of an array, without importing any that the user has not."""

from typing import Any

from .base import Library

by_type: dict[type, Library] = {}


def library_of(x: Any) -> Library:
    return by_type.get(type(x)) or by_type.setdefault(type(x), library_of_type(type(x)))


def library_of_type(kind: type) -> Library:
    name = f"{kind.__module__}.{kind.__qualname__}"
    modules = [base.__module__.split(".") for base in kind.__mro__]
    packages = {parts[0] for parts in modules}
    if any("sparse" in parts for parts in modules):
        raise TypeError(f"sparse arrays are not supported; make this {name} dense first")
    if any(base.__name__ in ("MaskedArray", "MaskedTensor") for base in kind.__mro__):
        raise TypeError(f"masked arrays are not supported; fill this {name} first")
    if "dask" in packages and not any(parts[:2] == ["dask", "array"] for parts in modules):
        raise TypeError(f"of Dask's collections only arrays are supported; convert this {name} to one first")

    library: Library
    if "torch" in packages:
        from .torch import LIBRARY as library
    elif "cupy" in packages:
        from .cupy import LIBRARY as library
    elif packages & {"jax", "jaxlib"}:
        from .jax import LIBRARY as library
    elif "dask" in packages:
        from .dask import LIBRARY as library
    elif "numpy" not in packages and hasattr(kind, "__dlpack__"):
        from .dlpack import LIBRARY as library
    else:
        from .numpy import LIBRARY as library
    return library
