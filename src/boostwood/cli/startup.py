"""Process-wide settings that shorten the start-up of a standalone command."""

import atexit
import gc
import importlib.util
import sys

# SciPy's array API layer reads every attribute of `numpy`, and so would import these.
_UNUSED_NUMPY_MODULES = ("f2py", "testing", "ma", "polynomial")


def configure_process() -> None:
    """Avoid garbage collections of the imported modules, and imports that no command uses."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    import numpy

    for name in _UNUSED_NUMPY_MODULES:
        if name not in vars(numpy) and (spec := importlib.util.find_spec(f"numpy.{name}")):
            assert spec.loader is not None
            spec.loader = importlib.util.LazyLoader(spec.loader)
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)
