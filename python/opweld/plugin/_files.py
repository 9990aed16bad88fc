"""The Python files that a command is given."""

import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

from opweld._core import Error
from opweld.plugin._registry import Plugin, all_plugins


def _run(file: Path) -> None:
    """As a module, which the other files may import."""
    spec = importlib.util.spec_from_file_location(file.stem, file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise Error(f"{file} is not a Python file")
    sys.path.insert(0, str(file.resolve().parent))
    earlier = getattr(sys.modules.get(file.stem), "__file__", None)
    if earlier is None or not file.samefile(earlier):
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(file.stem, module)
        spec.loader.exec_module(module)


def declared_in(files: Sequence[Path]) -> list[Plugin]:
    """Runs them, and gives every operator that is then registered."""
    for file in files:
        _run(file)
    if not all_plugins():
        raise Error("the files declare no operator with opweld.plugin.register")
    return all_plugins()
