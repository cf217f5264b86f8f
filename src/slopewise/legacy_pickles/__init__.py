"""An import hook for the modules that unversioned pickles name, and that no longer exist."""

import sys
from typing import Any
lazy from importlib.machinery import ModuleSpec

lazy from slopewise.legacy_pickles import migration


class _LegacyModuleFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return migration.find_module_spec(name) if name.startswith("slopewise.") else None


def install_legacy_finder() -> None:
    """Add the hook after all other finders, so that it sees only imports that would fail."""
    sys.meta_path.append(_LegacyModuleFinder)
