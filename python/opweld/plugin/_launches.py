"""What an `aot_impl` returns, and how it becomes a launch list."""

import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opweld import _core
from opweld._core import Argument, Dim, Scalar
from opweld.plugin._descs import TensorDesc
from opweld.plugin._enums import PluginError
from opweld.plugin._exprs import SymIntExpr, to_dim
from opweld.plugin._structs import Struct, as_argument

_TARGET = re.compile(r"^\s*\.target\s+sm_(\d+)([af]?)", re.MULTILINE)
_PARAMETER = re.compile(
    r"\.param\s+(?:\.align\s+\d+\s+)?\.([a-z])(\d+)([^,]*?)([\w$]+)\s*(?:\[(\d+)\])?\s*(?:,|$)"
)


@dataclass(slots=True)
class KernelLaunchParams:
    """The grid, block and dynamic shared memory (in bytes) of a launch. Each is an int or a
    symbolic integer."""

    grid_x: Any = 1
    grid_y: Any = 1
    grid_z: Any = 1
    block_x: Any = 1
    block_y: Any = 1
    block_z: Any = 1
    shared_mem: Any = 0


@dataclass
class Draft:
    """A tactic that is being filled with launches."""

    architecture: int
    typical: Mapping[str, int]
    #: Whether kernels may rely on multiples of 16, under a guard.
    is_hinted: bool
    scripted: _core.ScriptedTactic = field(default_factory=_core.ScriptedTactic)
    #: False once a kernel needs more shared memory than the GPU has.
    fits: bool = True

    def reserve(self, size: Dim) -> Dim:
        """The offset of so many more bytes of workspace."""
        offset = _core.cdiv(self.scripted.workspace, Dim(256)) * Dim(256)
        self.scripted.workspace = offset + size
        return offset

    def add(self, launch: _core.Launch, values: Iterable[Any]) -> None:
        given = list(values)
        launch.arguments = list(map(_to_argument, given))
        self.scripted.add_launch(launch, list(_free_reals(given)))


def _free_reals(values: Sequence[Any]) -> Iterator[tuple[int, int, Scalar]]:
    """Each with its argument's position, and its field's or -1."""
    for position, value in enumerate(values):
        if isinstance(value, Scalar):
            yield position, -1, value
        for index, each in enumerate(value.fields if isinstance(value, Struct) else ()):
            if isinstance(each.value, Scalar):
                yield position, index, each.value


def is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real | Scalar) and not isinstance(value, numbers.Integral)


def _to_record(value: Struct) -> Argument:
    record = Argument.record(bytes(value.plain))
    for each in value.fields:
        try:
            record.add_member(_to_argument(each.value), each.offset, each.type, each.name)
        except PluginError as error:
            raise PluginError(f"the field {each.name}: {error}") from None
    return record


def _to_argument(value: Any) -> Argument:
    if value is None:
        return Argument.null()
    if isinstance(value, Argument):
        return value
    if isinstance(value, Struct):
        return _to_record(value)
    if isinstance(value, TensorDesc):
        place = value._place
        if place is None:
            raise PluginError(f"{value} has no memory; pass an input, an output or the workspace")
        return Argument.tensor(place) if isinstance(place, int) else Argument.workspace(place)
    if is_real(value):
        return Argument.real(0.0 if isinstance(value, Scalar) else float(value))
    if isinstance(value, SymIntExpr | Dim | numbers.Integral | np.bool_):
        return Argument.integer(to_dim(int(value) if isinstance(value, np.bool_) else value))
    raise PluginError(f"a kernel takes descriptors, numbers, structs and None, not {value!r}")


class Launch:
    """One step of an ahead-of-time body."""

    #: Whether it has a variant for multiples of 16.
    takes_hints = False

    def choices(self) -> list[str]:
        """A name for each way to run it. Each is timed."""
        return [""]

    def add_to(self, draft: Draft, choice: int) -> None:
        raise NotImplementedError


@dataclass
class _Zero(Launch):
    tensor: TensorDesc

    def add_to(self, draft: Draft, choice: int) -> None:
        size = self.tensor._operand().stored_bytes(self.tensor.format.name)
        draft.add(_core.Launch(), [self.tensor, size, 0])


def zero(tensor: TensorDesc) -> Launch:
    """Sets an output, or a tensor of the workspace, to zeros."""
    return _Zero(tensor)


@dataclass
class _Parameter:
    size: int
    #: "pointer", "float", "integer", or "" if the code does not say.
    sort: str = ""
    is_read: bool = True


def target_of(ptx: str) -> tuple[int, bool] | None:
    """The architecture, and whether the code runs on no other."""
    found = _TARGET.search(ptx)
    return (int(found[1]), found[2] == "a") if found else None


def _is_compiled(code: bytes) -> bool:
    return code.startswith(b"\x7fELF") or target_of(code.decode("latin-1")) is not None


def _read_entry(ptx: str, name: str) -> tuple[list[_Parameter], int] | None:
    """A kernel's parameters, and the most threads in its block or 0."""
    entry = re.search(rf"\.entry\s+{re.escape(name)}\s*(?:\(([^)]*)\))?([^{{\w][^{{]*)?{{", ptx)
    if entry is None:
        return None
    parameters = []
    for letter, bits, qualifiers, symbol, count in _PARAMETER.findall((entry[1] or "").strip()):
        sort = "pointer" if ".ptr" in qualifiers else {"f": "float", "b": ""}.get(letter, "integer")
        is_read = re.search(rf"{re.escape(symbol)}\b", ptx[entry.end() :]) is not None
        parameters.append(_Parameter(int(bits) // 8 * int(count or 1), sort, is_read))
    threads = re.search(r"\.(?:reqntid|maxntid)\s+([\d, ]+)", entry[2] or "")
    return parameters, int(np.prod([int(n) for n in threads[1].split(",")])) if threads else 0


def _type_for(value: Any, parameter: _Parameter) -> str:
    """The type that a parameter has, going by its size and, where that is all, by its argument."""
    is_pointer = value is None or isinstance(value, TensorDesc)
    if parameter.sort == "pointer" or (
        is_pointer and parameter.size == 8 and parameter.sort != "float"
    ):
        return "void*"
    if parameter.size not in (1, 2, 4, 8) or (isinstance(value, Struct) and not parameter.sort):
        return f"{parameter.size} bytes"
    if parameter.sort == "float" or (is_real(value) and not parameter.sort):
        if parameter.size < 4 and not isinstance(value, np.float16):
            raise PluginError(
                f"{value} is for a parameter of {parameter.size} bytes; give an np.float16"
            )
        return f"f{8 * parameter.size}"
    return f"i{8 * parameter.size}"


@dataclass
class _Kernel(Launch):
    name: str
    #: A path is that of CUDA C++.
    code: bytes | Path
    params: KernelLaunchParams
    values: list[Any]

    def add_to(self, draft: Draft, choice: int) -> None:
        launch, p = _core.Launch(), self.params
        launch.grid = list(map(to_dim, (p.grid_x, p.grid_y, p.grid_z)))
        launch.block = list(map(to_dim, (p.block_x, p.block_y, p.block_z)))
        launch.shared_bytes = to_dim(p.shared_mem)
        if isinstance(self.code, Path):
            launch.set_binary(_core.compile_file(self.code, self.name, draft.architecture))
            draft.add(launch, self.values)
        elif _is_compiled(self.code):
            draft.add(launch, self._use_binary(launch, self.code))
        else:
            launch.entry, launch.source = self.name, self.code.decode(errors="replace")
            draft.add(launch, self.values)

    def _use_binary(self, launch: _core.Launch, code: bytes) -> list[Any]:
        """Returns the arguments, with the hidden ones."""
        is_ptx = not code.startswith(b"\x7fELF")
        # A cubin that has line numbers also has its PTX, a line to a string.
        ptx = code.replace(b"\0", b"\n").decode("latin-1")
        architecture, is_specific = target_of(ptx) or (0, False)
        entry = _read_entry(ptx, self.name)
        kernels = [_core.Kernel(self.name)] if entry else []
        if not is_ptx:
            architecture, kernels = _core.read_cubin(code)
        kernel = next((each for each in kernels if each.symbol == self.name), None)
        if kernel is None:
            raise PluginError(f"its code has no kernel called {self.name}")
        parameters, threads = entry or ([_Parameter(size) for size in kernel.sizes], 0)
        kernel.max_threads = kernel.max_threads or threads

        # Triton adds up to two pointers to scratch memory, which most kernels never read.
        hidden = parameters[len(self.values) :]
        if (
            len(parameters) < len(self.values)
            or len(hidden) > 2
            or any(each.size != 8 or each.is_read for each in hidden)
        ):
            raise PluginError(
                f"{self.name} takes {len(parameters)} arguments, but the launch gives "
                f"{len(self.values)}; "
                "if the others are Triton's scratch memory, launch_triton supplies it"
            )
        values = self.values + [None] * len(hidden)
        kernel.set_parameters(list(map(_type_for, values, parameters)))
        code = code.rstrip(b"\0") if is_ptx else code
        launch.set_binary(_core.Image(code, architecture, kernel, is_ptx, is_specific))
        return values


def _code_in(code: str | bytes | os.PathLike[str]) -> bytes | Path:
    if isinstance(code, str | bytes):
        return code if isinstance(code, bytes) else code.encode()
    path = Path(code)
    content = path.read_bytes()
    return content if _is_compiled(content) else path


def launch(
    name: str | bytes,
    code: str | bytes | os.PathLike[str],
    params: KernelLaunchParams,
    arguments: Iterable[Any],
) -> Launch:
    """Describes the launch of a kernel. `code` is PTX, a cubin, CUDA C++, or a file of those.

    An argument is a descriptor, a number, a symbolic integer, a `struct`, a ctypes.Structure of
    plain values, or None for a null pointer.
    """
    if not (
        isinstance(name, str | bytes)
        and isinstance(code, str | bytes | os.PathLike)
        and isinstance(params, KernelLaunchParams)
    ):
        raise PluginError(
            "a launch takes a kernel's name, its code, KernelLaunchParams and its arguments"
        )
    values = list(map(as_argument, arguments))
    return _Kernel(name if isinstance(name, str) else name.decode(), _code_in(code), params, values)


def launches_in(
    result: Any, inputs: Sequence[TensorDesc], outputs: Sequence[TensorDesc]
) -> list[Launch]:
    """What an `aot_impl` returned. TensorRT's form passes the inputs, the scalars, then the
    outputs."""
    items = list(result) if isinstance(result, list | tuple) else [result]
    if len(items) == 4 and isinstance(items[0], str | bytes):
        name, code, params, scalars = items
        return [launch(name, code, params, [*inputs, *(scalars or ()), *outputs])]
    if not items or not all(isinstance(item, Launch) for item in items):
        raise PluginError(
            "aot_impl must return (name, code, KernelLaunchParams, SymExprs), or one or a list of "
            f"launch(), launch_triton() and zero(); not {result!r:.200}"
        )
    return items
