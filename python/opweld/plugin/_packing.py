"""Building a pack of operators that Python declared."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from opweld import _core
from opweld._core import Error
from opweld.plugin._freezing import freeze
from opweld.plugin._registry import Plugin

Report = Callable[[str], None]

ARCHITECTURES = (80, 86, 89, 90, 100, 120)
_PACKAGE = Path(__file__).parents[1]


def _bundle(plugins: Sequence[Plugin], architectures: Sequence[int], report: Report) -> bytes:
    # Freezing imports Triton too, but only an operator's own code imports its compiler.
    has_used_triton = "triton" in sys.modules
    operators = []
    schemas = {}
    for plugin in plugins:
        schema, cases = freeze(plugin, architectures)
        schemas[plugin.plugin_id] = schema
        operators.append(
            (
                schema,
                [
                    (each.inputs, each.fixed, each.signature, each.scripted_tactics)
                    for each in cases
                ],
            )
        )
        for each in cases:
            parts = [
                *map(repr, each.inputs),
                *(f"{name}={value!r}" for name, value in each.fixed.items()),
                *(f"any {name}" for name in each.free),
            ]
            report(f"{plugin.plugin_id}({', '.join(parts)})")
    for schema in schemas.values():
        if schema.gradient:
            _core.link_gradient(schema, schemas[schema.gradient[0]])
    has_used_triton |= "triton.compiler.code_generator" in sys.modules
    return _core.freeze(operators, sys.modules["triton"].__version__ if has_used_triton else "")


@contextlib.contextmanager
def building_pack(
    plugins: Sequence[Plugin],
    output: Path,
    architectures: Sequence[int],
    hosts: Sequence[str] = (),
    report: Report = lambda line: None,
) -> Iterator[None]:
    """Builds operators of one namespace. The pack appears at `output` if the body ends well."""
    if output.is_dir() or not output.parent.is_dir():
        raise Error(f"cannot write {output}: it must be a file in a folder that exists")
    bundle = _bundle(plugins, architectures, report)
    cmake = shutil.which("cmake")
    if cmake is None:
        raise Error("linking a pack needs CMake and a C++ compiler; apt install cmake g++")
    # Beside the output, so that the pack appears there whole or not at all.
    with tempfile.TemporaryDirectory(prefix=".opweld-", dir=output.parent) as name:
        folder = Path(name).resolve()
        (folder / "frozen.bundle").write_bytes(bundle)
        package = _PACKAGE / "lib/cmake/opweld"
        settings = {
            "opweld_DIR": package,
            "NAMESPACE": plugins[0].plugin_id.partition("::")[0],
            "HOSTS": ";".join(hosts),
            "CMAKE_BUILD_TYPE": "Release",
        }
        configure = [
            "-S",
            package / "frozen",
            "-B",
            folder,
            *(f"-D{key}={value}" for key, value in settings.items()),
        ]
        for arguments in (configure, ["--build", folder, "--parallel", os.cpu_count() or 1]):
            result = subprocess.run([cmake, *map(str, arguments)], capture_output=True, text=True)
            if result.returncode != 0:
                raise Error(f"the pack could not be linked:\n{result.stdout}{result.stderr}")
            for line in re.findall("(?:its hosts are|it leaves out) .*", result.stdout):
                report(line)
        yield
        (folder / "libfrozen.so").replace(output)
