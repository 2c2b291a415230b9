"""Reads the public functions by importing them, as several functions and docstrings are made at import time.

`force_inspection` would import every module, and with them torch, JAX, Dask and CuPy.
"""

import griffe

import segarray as sa


class InspectPublic(griffe.Extension):
    def on_package(self, *, pkg, **others):
        public = pkg["_public"]
        for name in set(sa.__all__) - {"Segments"}:
            function = getattr(sa, name)
            module = public[function.__module__.rpartition(".")[2]]
            found = griffe.inspect(module.name, filepath=module.filepath, parent=public)[name]
            # Griffe looks through a wrapper, and misses a docstring that was set on it.
            found.docstring = griffe.Docstring(function.__doc__, parent=found, parser="numpy")
            module.set_member(name, found)
