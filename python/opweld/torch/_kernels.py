"""A Triton kernel that a traced program calls, as an operator that needs no declaration."""

import functools
import hashlib
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree

from opweld import _core, plugin
from opweld._arrays import dtype_name
from opweld._core import Error
from opweld.plugin._registry import Plugin
from opweld.plugin._script import Script
from opweld.plugin._signatures import Parameters, taking
from opweld.plugin._triton import TracedLaunch

NAMESPACE = "traced"

_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": plugin.min,
    "Max": plugin.max,
}


def expression_of(size: Any) -> Any:
    return sympy.Integer(size) if isinstance(size, int) else size.node.expr


@dataclass(frozen=True)
class Described:
    """A tensor's type, and its extents as expressions."""

    dtype: str
    shape: tuple[Any, ...]

    @classmethod
    def of(cls, tensor: Any) -> "Described":
        return cls(dtype_name(tensor), tuple(map(expression_of, tensor.shape)))


@dataclass(frozen=True)
class KernelCall:
    kernel: Any
    #: A kernel's parameter may be in both. One that is only an output starts as garbage.
    inputs: Mapping[str, Described]
    outputs: Mapping[str, Described]
    #: The other arguments, and the compiler's options.
    settings: Mapping[str, Any]
    grids: Sequence[Sequence[Any]]

    @property
    def _function(self) -> Any:
        """Without its autotuner and its heuristics."""
        kernel = self.kernel
        while not hasattr(kernel, "cache_key"):
            kernel = kernel.fn
        return kernel

    def unknown_symbols(self) -> list[Any]:
        """Those that its numbers need, and that are no extent of an input."""
        known = {
            size: sympy.Dummy()
            for each in self.inputs.values()
            for size in each.shape
            if size.free_symbols
        }
        shapes = [each.shape for each in self.outputs.values()]
        needed = {
            symbol
            for number in pytree.tree_leaves([dict(self.settings), list(self.grids), shapes])
            if isinstance(number, sympy.Expr)
            for symbol in number.xreplace(known).free_symbols
        }
        return sorted(needed - set(known.values()), key=str)

    def declare(self) -> Plugin:
        import triton

        configs = [each.all_kwargs() for each in getattr(self.kernel, "configs", ())]
        facts = self.inputs, self.outputs, self.settings, self.grids, configs
        code = repr([triton.__version__, self._function.cache_key, *facts])
        name = f"{self._function.__name__}_{hashlib.sha256(code.encode()).hexdigest()[:8]}"
        # A parameter's own name may be one that operators reserve.
        names = tuple(f"{each}_" for each in self.inputs)

        functions = {
            "register": taking(names, self._describe),
            "aot_impl": taking(["outputs", *names], self._launch),
        }
        script = Script(
            f"{NAMESPACE}::{name}", Parameters(names, {}, len(self.outputs)), functions, code=code
        )
        declared = Plugin(script, is_lazy=True)
        declared._aliases = tuple(
            list(self.inputs).index(each) if each in self.inputs else -1 for each in self.outputs
        )
        declared._cases = [dict(zip(names, map(_stated, self.inputs.values()), strict=True))]
        return declared

    def _extents(self, inputs: Sequence[Any]) -> dict[Any, Any]:
        """The first extent that has each expression."""
        extents: dict[Any, Any] = {}
        for traced, given in zip(self.inputs.values(), inputs, strict=True):
            for size, extent in zip(traced.shape, given.shape_expr, strict=True):
                extents.setdefault(size, extent)
        return extents

    def _value(self, number: Any, extents: Mapping[Any, Any]) -> Any:
        if not isinstance(number, sympy.Basic):
            return number
        if number.is_Number:
            return int(number) if number.is_Integer else float(number)
        if number in extents:
            return extents[number]
        if type(number).__name__ not in _FUNCTIONS:
            raise Error(
                f"{self._function.__name__} is given {number}, which is not integer arithmetic on "
                "sizes; pass the sizes, and work it out in the kernel"
            )
        operands = (self._value(each, extents) for each in number.args)
        return functools.reduce(_FUNCTIONS[type(number).__name__], operands)

    def _describe(self, *inputs: Any) -> tuple[Any, ...]:
        extents = self._extents(inputs)
        given = dict(zip(self.inputs, inputs, strict=True))
        for name, traced in self.inputs.items():
            for size, extent in zip(traced.shape, given[name].shape_expr, strict=True):
                plugin.require(
                    extent == self._value(size, extents),
                    f"{name} has other extents than were traced",
                )
        return tuple(
            given[name].aliased()
            if name in given
            else plugin.from_shape_expr(
                [self._value(size, extents) for size in traced.shape], traced.dtype
            )
            for name, traced in self.outputs.items()
        )

    def _launch(self, outputs: Sequence[Any], *inputs: Any) -> TracedLaunch:
        extents = self._extents(inputs)
        tensors = dict(zip(self.inputs, inputs, strict=True)) | dict(
            zip(self.outputs, outputs, strict=True)
        )
        arguments = {name: self._value(each, extents) for name, each in self.settings.items()}
        arguments |= {
            name: each for name, each in tensors.items() if name in self._function.arg_names
        }
        grids = [[self._value(each, extents) for each in grid] for grid in self.grids]
        return TracedLaunch(self.kernel, grids, (), arguments)


def _stated(tensor: Described) -> str:
    """As `freeze_for` takes it."""
    extents = (str(size) if size.is_Number else "?" for size in tensor.shape)
    return f"{tensor.dtype}[{','.join(extents)}]"


@torch.library.custom_op("opweld::launch", mutates_args=())  # type: ignore[untyped-decorator]
def launch(inputs: list[torch.Tensor], likes: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    """Stands for such an operator until the program is ONNX. `likes` have the outputs' shapes."""
    raise Error(f"{name} runs only in an engine")


launch.register_fake(lambda inputs, likes, name: [each.new_empty(each.shape) for each in likes])


def add_launch_node(inputs: Sequence[Any], likes: Sequence[Any], name: str) -> list[Any]:
    from onnxscript import ir

    from opweld.torch._onnx import add_node

    return add_node(NAMESPACE, name, list(inputs), [ir.AttrInt64("opweld_aliases", 0)], len(likes))


def pack_of(kernels: Sequence[Plugin]) -> _core.Pack:
    return _core.Pack(NAMESPACE, [each._declared()._core for each in kernels])
