"""Packs, and their operators as Python functions."""

import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opweld import _core, _tensorrt
from opweld._arrays import Exchange, is_differentiated, is_traced
from opweld._core import Error, Value
from opweld._core import Operator as CoreOperator
from opweld._gradient import Gradient
from opweld._pickling import require_same


def shape_array(value: Any) -> Any:
    """A shape input may be a list or a tuple."""
    return (
        np.array(value, None if value else np.int64) if isinstance(value, list | tuple) else value
    )


def one_or_all(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


class Operator(_core.QuickCallable):
    """An operator of a pack. Called on graph values, it adds a node; called on arrays, it runs at
    once. Called on TensorRT's tensors, it returns what `network.add_plugin` takes.

    A call returns the only output, or a tuple of them. Attributes are keywords, and inputs may be
    too. The keyword `out` gives memory for the output, or a sequence with an array or None for each
    output.
    """

    def __init__(
        self, core: _core.Operator, find_gradient: "Callable[[], Operator] | None" = None
    ) -> None:
        super().__init__()
        self._core = core
        self._find_gradient = find_gradient
        self._inputs = core.inputs
        self.__doc__ = f"{core.signature}\n\n{core.doc}"

    @property
    def name(self) -> str:
        """As `demo::add_scalar`."""
        return self._core.name

    @property
    def version(self) -> int:
        return self._core.version

    def _call(self, /, *inputs: Any, out: Any = None, **attributes: Any) -> Any:
        given = self._gather(list(inputs), attributes)
        if any(_tensorrt.is_tensor(value) for _, _, value in given):
            return _tensorrt.layer_of(self._core, given, attributes)
        if any(is_traced(value) for _, _, value in given) and out is None:
            from opweld.torch._registry import trace_call

            return one_or_all(trace_call(self, [value for _, _, value in given], attributes))
        if self._find_gradient and any(is_differentiated(value) for _, _, value in given):
            return one_or_all(self._differentiate(given, out, attributes))
        self._learn(self._core, [name for name, _ in self._inputs], inputs)
        graph = next((value.graph for _, _, value in given if isinstance(value, Value)), None)
        if graph is not None and out is not None:
            raise Error(f"{self.name}: a graph places its own tensors, so it takes no `out`")
        outs: list[Any] = []
        if out is not None:
            outs = list(out) if isinstance(out, list | tuple) else [out]
        results = (
            self._add(graph, given, attributes) if graph else self._run(given, outs, attributes)
        )
        return one_or_all(results)

    def _outputs(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Sequence[Any]:
        results = self(*inputs, **attributes)
        return results if isinstance(results, tuple) else [results]

    def _gradient(self) -> Gradient | None:
        return self._find_gradient and Gradient(self._core, self._find_gradient())

    def _differentiate(
        self, given: list[tuple[str, str, Any]], out: Any, attributes: dict[str, Any]
    ) -> Sequence[Any]:
        from opweld._autograd import differentiate

        gradient = self._gradient()
        assert gradient is not None
        if out is not None:
            raise Error(f"{self.name}: an input requires a gradient, so the call takes no `out`")
        as_torch = sys.modules["torch"].as_tensor
        inputs = [x if x is None or kind == "shape" else as_torch(x) for _, kind, x in given]
        return differentiate(
            gradient, self._outputs, gradient.operator._outputs, inputs, attributes
        )

    def _for_layers(self, attributes: object) -> _core.Operator:
        return self._core

    def __reduce__(self) -> tuple[Any, ...]:
        return _operator_in, (_pack_file(self._core), self.name, self.version, self._core.code)

    def __repr__(self) -> str:
        return f"<opweld.Operator {self._core.signature}>"

    def _gather(self, inputs: list[Any], attributes: dict[str, Any]) -> list[tuple[str, str, Any]]:
        """Each input's name, kind and value. Those given by name are taken out of `attributes`."""
        given = []
        for name, kind in self._inputs:
            if inputs and name in attributes:
                raise Error(f"{self.name}: the input {name} is given twice")
            value = inputs.pop(0) if inputs else attributes.pop(name, None)
            values = [value]
            if kind == "variadic":
                values = [*value, *inputs] if isinstance(value, list | tuple) else [value, *inputs]
                inputs = []
            given += [(name, kind, each) for each in values]
        if inputs:
            raise Error(f"too many inputs for {self._core.signature}; give attributes by name")
        return given

    def _add(
        self, graph: _core.Graph, given: list[tuple[str, str, Any]], attributes: dict[str, Any]
    ) -> Sequence[Any]:
        inputs = [
            graph.shape(list(value))
            if kind == "shape" and not isinstance(value, Value | None)
            else value
            for _, kind, value in given
        ]
        return _core.add_node(graph, self._core, inputs, attributes)

    def _run(
        self, given: list[tuple[str, str, Any]], outs: list[Any], attributes: dict[str, Any]
    ) -> Sequence[Any]:
        arrays = [value for _, kind, value in given if kind != "shape"] + outs
        exchange = Exchange(array for array in arrays if array is not None)

        def to_tensor(name: str, kind: str, value: Any) -> _core.Tensor | None:
            value = shape_array(value) if kind == "shape" else value
            return None if value is None else exchange.take(f"{self.name}: {name}", value)

        inputs = [to_tensor(*each) for each in given]
        outputs = [to_tensor("out", "", array) for array in outs]
        results = self._core.call(inputs, attributes, outputs, exchange.stream, exchange.allocate)
        return [exchange.give(result, self.name) for result in results]


class MissingOperatorError(Error, AttributeError):
    pass


class Pack:
    """The operators of one namespace: `pack.circ_pad`, or `pack["circ_pad", version]`."""

    def __init__(self, core: _core.Pack) -> None:
        self._loaded = core

    @property
    def _core(self) -> _core.Pack:
        return self._loaded

    def __reduce__(self) -> tuple[Any, ...]:
        first = self._core.operators[0]
        return _pack_in, (_pack_file(first), first.code)

    def __getitem__(self, key: str | tuple[str, int]) -> Operator:
        name, version = (key, 0) if isinstance(key, str) else key
        return self._operator(self._core.op(name, version))

    def _operator(self, core: CoreOperator) -> Operator:
        gradient = core.schema.gradient
        return Operator(core, functools.cache(lambda: self[gradient]) if gradient else None)

    def __getattr__(self, name: str) -> Operator:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            operator = self[name]
        except Error as error:
            raise MissingOperatorError(str(error)) from None
        setattr(self, name, operator)
        return operator

    def __iter__(self) -> Iterator[Operator]:
        return map(self._operator, self._core.operators)

    def __dir__(self) -> list[str]:
        return sorted({operator.name.partition("::")[2] for operator in self})

    def __repr__(self) -> str:
        return f"<opweld.Pack {self._core.name}: {', '.join(dir(self))}>"


def load_pack(path: str | os.PathLike[str]) -> Pack:
    """Loads a pack, which stays loaded. A pack is code: load only what you trust."""
    return Pack(_core.load_pack(path))


AnyPack = Pack | str | os.PathLike[str]


def as_pack(pack: AnyPack) -> Pack:
    return pack if isinstance(pack, Pack) else load_pack(pack)


def _pack_file(op: _core.Operator) -> str:
    """What stands for its pack in a pickle: nothing for the built-in one."""
    if not op.library and not op.name.startswith("opweld::"):
        raise Error(f"{op.name} is in no pack's file; pickle the op.namespace.name that gave it")
    return op.library


def _pack_in(file: str, digest: str | None = None) -> Pack:
    if not file:
        return ops
    pack = load_pack(file)
    require_same(file, {"code": digest}, {"code": pack._core.operators[0].code})
    return pack


def _operator_in(file: str, name: str, version: int, digest: str | None = None) -> Operator:
    return _pack_in(file, digest)[name, version]


#: The built-in operators.
ops = Pack(_core.builtins())
