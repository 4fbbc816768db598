"""The rows of the table. Each runs once on a rig, and returns its figures.

Each module of this package names its rows in a dictionary `ROWS`.
"""

import importlib
import pkgutil
from collections.abc import Callable

from benchmarks.rig import Figures, Rig


def all_rows() -> dict[str, Callable[[Rig], Figures]]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    modules = map(importlib.import_module, names)
    return {name: row for each in modules for name, row in getattr(each, "ROWS", {}).items()}
