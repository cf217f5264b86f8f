"""Deferral of imports that the command's dependencies make, but never use."""

import sys
from importlib.util import LazyLoader, find_spec, module_from_spec

_UNUSED_NUMPY_SUBMODULES = ("f2py", "testing")


def defer_unused_imports() -> None:
    """Make NumPy's development tools load only when one of their attributes is read.

    SciPy runs `from numpy import *`, which would load them and take a tenth of a small fit's time.
    """
    for submodule_name in _UNUSED_NUMPY_SUBMODULES:
        name = f"numpy.{submodule_name}"
        if name not in sys.modules and (spec := find_spec(name)) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            sys.modules[name] = module = module_from_spec(spec)
            setattr(sys.modules["numpy"], submodule_name, module)
            spec.loader.exec_module(module)
