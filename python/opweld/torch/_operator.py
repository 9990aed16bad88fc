"""What PyTorch needs of an operator that a kernel in C cannot give."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import statically_known_true

from opweld import _core
from opweld._arrays import dtype_name, is_differentiated
from opweld._autograd import differentiate, refuse_gradient
from opweld._core import Dim, Error, Operand
from opweld._gradient import Gradient
from opweld._pack import Operator

_KEY = "CompositeExplicitAutograd"
_BELOW = torch._C._after_ADInplaceOrView_keyset


def _apply(name: str, a: Any, b: Any) -> Any:
    """A comparison becomes arithmetic, so that PyTorch need not guard on it."""
    if name == "lt":
        return torch.sym_max(torch.sym_min(b - a, 1), 0)
    if name == "eq":
        return 1 - torch.sym_min(torch.sym_max(a - b, b - a), 1)
    function = {"min": torch.sym_min, "max": torch.sym_max}.get(name) or getattr(operator, name)
    return function(a, b)


def _may_differentiate(arguments: Sequence[Any]) -> bool:
    return bool(torch._C._any_requires_grad(*arguments) or forward_ad._current_level >= 0)


def _differentiated(inputs: Sequence[Any]) -> list[Any]:
    return [x for x in inputs if is_differentiated(x)]


class _Symbols:
    """PyTorch's symbolic sizes as Dims, and back."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

    def dim(self, size: Any) -> Dim:
        if isinstance(size, int) or size.node.expr.is_number:
            return Dim(int(size))
        least = next((n for n in (2, 1, 0) if statically_known_true(size >= n)), -(2**63) + 1)
        self.values[str(size)] = size
        return Dim.symbol(str(size), least)

    def size(self, dim: Dim) -> Any:
        return _core.lower(dim, self.values, _apply)


class TorchOperator:
    def __init__(self, direct: Operator, is_newest: bool) -> None:
        self.core = core = direct._core
        self.gradient = direct._gradient()
        self.space = core.name.partition("::")[0]
        self.schema = _core.torch_schema(core, is_newest)
        self.name = self.schema.partition("(")[0]
        self.library = torch.library.Library(self.space, "FRAGMENT")
        self._direct = direct

    def overload(self, name: str) -> Any:
        return getattr(getattr(torch.ops, self.space), name).default

    def register(self, registered: Mapping[tuple[str, int], "TorchOperator"]) -> None:
        """Its gradient must be among `registered` before it is called."""
        if not self.core.library:
            self.library.define(self.schema)
        qualified = f"{self.space}::{self.name}"
        if not torch._C._dispatch_has_kernel_for_dispatch_key(qualified, _KEY):
            self.library.impl(self.name, self._run, _KEY)
        torch.library.register_fake(qualified, self._fake, lib=self.library)
        if self.gradient:
            kernel = functools.partial(self._autograd, self.gradient, registered)
            self.library.impl(self.name, kernel, "Autograd", with_keyset=True)
        else:
            # The key below Autograd, which stays free for a formula that the user registers.
            self.library.impl(self.name, self._below_autograd, "ADInplaceOrView", with_keyset=True)
        self._redispatch = self.overload(self.name)._handle.redispatch_boxed

    def call(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
        """Through the dispatcher, with a list's tensors apart. It returns every output."""
        last = len(self.core.inputs) - 1
        is_variadic = last >= 0 and self.core.inputs[last][1] == "variadic"
        arguments = [*inputs[:last], list(inputs[last:])] if is_variadic else inputs
        keywords = {name: list(x) if isinstance(x, bytes) else x for name, x in attributes.items()}
        return self._every_output(inputs, self.overload(self.name)(*arguments, **keywords))

    def _every_output(self, inputs: Sequence[Any], results: Any) -> list[Any]:
        new = iter(results if isinstance(results, tuple) else [results])
        return [inputs[alias] if alias >= 0 else next(new) for alias in self.core.aliases]

    def _autograd(
        self,
        gradient: Gradient,
        registered: Mapping[tuple[str, int], "TorchOperator"],
        keys: Any,
        /,
        *arguments: Any,
        **keywords: Any,
    ) -> Any:
        def redispatch() -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return self._redispatch(keys & _BELOW, *arguments, **keywords)

        def forward(inputs: Sequence[Any], _: object) -> list[Any]:
            outputs = self._every_output(inputs, redispatch())
            if max(self.core.aliases) < 0:
                return outputs
            resolved, symbols = self._resolve(given, attributes)
            return [
                x if alias < 0 else x.reshape(list(map(symbols.size, declared.shape)))
                for x, declared, alias in zip(
                    outputs, resolved.outputs, self.core.aliases, strict=True
                )
            ]

        if not _may_differentiate(arguments):
            return redispatch()
        given, attributes = self.split(arguments, keywords)
        inputs = [value for _, value in given]
        if not _differentiated(inputs):
            return redispatch()
        backward = registered[gradient.operator.name, gradient.operator.version].call
        return self.returned(differentiate(gradient, forward, backward, inputs, attributes))

    def _below_autograd(self, keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """A registered formula has turned gradients off by now. Without one, PyTorch would only
        warn, and leave this operator out of the backward pass."""
        results = self._redispatch(keys & _BELOW, *arguments, **keywords)
        if not _may_differentiate(arguments):
            return results
        inputs = [value for _, value in self.split(arguments, keywords)[0]]
        if tracked := _differentiated(inputs):
            for result in self._every_output(inputs, results):
                refuse_gradient(self.core.name, result, tracked)
        return results

    def split(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
        """The kind and value of each input, with a list's tensors apart, and the attributes."""
        names = [name for name, _ in [*self.core.inputs, *self.core.attributes]]
        given = dict(zip(names, arguments, strict=False)) | dict(keywords)
        inputs = []
        for name, kind in self.core.inputs:
            inputs += [
                (kind, each) for each in (given[name] if kind == "variadic" else [given.get(name)])
            ]
        attributes = {
            name: bytes(given[name]) if kind == "bytes" else given[name]
            for name, kind in self.core.attributes
            if given.get(name) is not None
        }
        return inputs, attributes

    def returned(self, outputs: Sequence[Any]) -> Any:
        new = [each for each, alias in zip(outputs, self.core.aliases, strict=True) if alias < 0]
        if not new:
            return None
        return new[0] if len(new) == 1 else tuple(new)

    def _run(self, *arguments: Any, **keywords: Any) -> Any:
        """For an operator that is in no pack's file, and one that PyTorch 2.9 cannot call there."""
        inputs, attributes = self.split(arguments, keywords)
        torch.autograd.graph.increment_version([inputs[i][1] for i in self.core.aliases if i >= 0])
        results = self._direct._outputs([value for _, value in inputs], attributes)
        outputs = zip(results, self.core.aliases, strict=True)
        return self.returned([each if alias >= 0 else each.contiguous() for each, alias in outputs])

    def _fake(self, *arguments: Any, **keywords: Any) -> Any:
        return self.returned(self.fake_outputs(*arguments, **keywords))

    def _resolve(
        self, inputs: Sequence[tuple[str, Any]], attributes: dict[str, Any]
    ) -> tuple[_core.Resolved, _Symbols]:
        symbols = _Symbols()

        def resolve(to_dim: Any) -> _core.Resolved:
            operands: list[Operand | None] = []
            for kind, value in inputs:
                if value is None:
                    operands.append(None)
                elif kind == "shape":
                    operands.append(Operand.of_numbers(list(map(to_dim, value))))
                else:
                    operands.append(Operand(dtype_name(value), list(map(to_dim, value.shape))))
            return _core.resolve(self.core, operands, attributes)

        try:
            return resolve(symbols.dim), symbols
        except Error:
            # Either it refuses these very shapes, or it has to know them, and PyTorch specialises.
            return resolve(lambda size: Dim(int(size))), symbols

    def fake_outputs(self, *arguments: Any, **keywords: Any) -> list[Any]:
        inputs, attributes = self.split(arguments, keywords)
        resolved, symbols = self._resolve(inputs, attributes)
        for size in resolved.sizes:
            upper = symbols.size(size.upper)
            extent = torch.library.get_ctx().new_dynamic_size(
                min=0, max=upper if isinstance(upper, int) else None
            )
            symbols.values[repr(size.symbol)] = extent
        devices = [value.device for _, value in inputs if isinstance(value, torch.Tensor)]
        if len(set(devices)) > 1:
            raise Error(
                f"{self.core.name}: its inputs are on "
                f"{' and '.join(map(str, dict.fromkeys(devices)))}"
            )
        return [
            torch.empty(
                list(map(symbols.size, each.shape)),
                dtype=getattr(torch, each.dtype),
                device=devices[0] if devices else "cpu",
            )
            for each in resolved.outputs
        ]
