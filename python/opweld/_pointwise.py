"""Pointwise and row-wise operators from Python functions of one element."""

import functools
import inspect
import numbers
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from opweld import _core
from opweld._arrays import Exchange, dtype_name, is_traced
from opweld._core import Error, Promotion, Scalar, Value
from opweld._pack import Operator

Formula = Callable[..., Any]
Names = str | Sequence[str] | None
Rules = Names


def _kind(argument: Any) -> str:
    if isinstance(argument, bool | np.bool_):
        return "bool"
    if isinstance(argument, numbers.Integral):
        return "int"
    if isinstance(argument, numbers.Real):
        return "float"
    if isinstance(argument, numbers.Complex):
        raise Error("complex numbers are not supported; pass the real and imaginary parts")
    return "tensor"


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or [])


class Pointwise(_core.QuickCallable):
    """A formula as an operator for any shapes, strides and types.

    On arrays it runs at once, into `out` if that is given; on graph values it adds a node.
    Python numbers are passed at run time, so no kernel depends on their values.
    """

    _is_rowwise = False

    def __init__(
        self,
        formula: Formula,
        promotion: Rules,
        outputs: Names = None,
        gradient: "Pointwise | None" = None,
    ) -> None:
        super().__init__()
        names = _listed(promotion)
        if unknown := [name for name in names if name not in Promotion.__members__]:
            raise Error(f"{unknown[0]} is not a promotion; use {', '.join(Promotion.__members__)}")
        self._rules = [Promotion[name] for name in names]
        self._formula = formula
        self._name = _identifier(getattr(formula, "__name__", "formula"))
        self._signature = inspect.signature(formula)
        self._names = list(self._signature.parameters)
        for parameter in self._signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise Error(f"{self._name}: a formula names each of its parameters")
        self._by_kinds: dict[tuple[str, ...], Operator] = {}
        self._outputs = _listed(outputs) or (["out"] if gradient else [])
        self._gradient = gradient
        if gradient is not None:
            self._check_gradient(gradient)
        functools.update_wrapper(self, formula)

    def _check_gradient(self, gradient: object) -> None:
        if not isinstance(gradient, Pointwise) or not gradient._outputs:
            raise Error(
                f"{self._name}: its gradient must be a formula that names its outputs, as in "
                f"@opweld.pointwise(outputs=['grad_{self._names[0]}'])"
            )
        forward, backward = (
            each._operator(("tensor",) * len(each._names))._core for each in (self, gradient)
        )
        _core.link_gradient(forward.schema, backward.schema)

    def _call(self, /, *given: Any, out: Any = None, **keywords: Any) -> Any:
        arguments = self._bind(given, keywords)
        if any(isinstance(argument, Scalar) for argument in arguments):
            return self._formula_of(*arguments)
        operator = self._operator(tuple(map(_kind, arguments)), arguments)
        self._learn(operator._core, self._parameters(), arguments)
        return operator._call(out=out, **dict(zip(self._parameters(), arguments, strict=True)))

    def _operator(self, kinds: tuple[str, ...], arguments: Sequence[Any] = ()) -> Operator:
        """Unless the outputs have names, it takes `arguments` to count them."""
        if kinds not in self._by_kinds:
            self._by_kinds[kinds] = self._declare(kinds, arguments)
        return self._by_kinds[kinds]

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if its module has it under one, as a function pickles; otherwise by its
        formula."""
        name = getattr(self._formula, "__qualname__", "")
        module = sys.modules.get(self.__module__)
        if self.__module__ != "__main__" and getattr(module, name, None) is self:
            return name
        return type(self), (
            self._formula,
            [rule.name for rule in self._rules],
            self._outputs,
            self._gradient,
        )

    def _for_layers(self, attributes: Mapping[str, Any]) -> _core.Operator:
        """The parameters that `attributes` lacks are tensors."""
        arguments = [attributes.get(name, np.empty(0, "float32")) for name in self._names]
        return self._declare(list(map(_kind, arguments)), arguments)._core

    def _parameters(self) -> list[str]:
        """The parameters' names, but none that an operator reserves."""
        reserved = re.compile(r"out\d*|outputs|stream|tactic")
        return [_identifier(name) + "_" * bool(reserved.fullmatch(name)) for name in self._names]

    def _bind(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise Error(f"{self._name}{self._signature}: {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _apply(self, elements: Sequence[Any]) -> list[Scalar]:
        bound = self._signature.bind_partial()
        bound.arguments.update(zip(self._names, elements, strict=True))
        results = self._formula(*bound.args, **bound.kwargs)
        results = results if isinstance(results, tuple | list) else [results]
        if not all(isinstance(result, Scalar | int | float) for result in results):
            raise Error(f"a formula returns elements or numbers, not {results}")
        return [result if isinstance(result, Scalar) else Scalar(result) for result in results]

    def _trace(self, elements: Sequence[Scalar]) -> list[Scalar]:
        def under(rule: Promotion) -> list[Scalar]:
            dtype = _core.promote(rule, elements)
            results = self._apply([_core.as_operand(element, dtype) for element in elements])
            return [each.to("bool" if rule == Promotion.always_bool else dtype) for each in results]

        if len(self._rules) < 2:
            return under(self._rules[0]) if self._rules else self._apply(elements)
        results = [under(rule) for rule in self._rules]
        if len(results[0]) != len(self._rules):
            raise Error(f"it has {len(results[0])} results, but {len(self._rules)} promotions")
        return [each[index] for index, each in enumerate(results)]

    def _formula_of(self, *arguments: Any) -> Any:
        """Inside another formula, it is only more arithmetic."""
        results = self._trace(
            [each if isinstance(each, Scalar) else Scalar(each) for each in arguments]
        )
        return results[0] if len(results) == 1 else tuple(results)

    def _unnamed_outputs(self, kinds: Sequence[str], arguments: Sequence[Any]) -> list[str]:
        def example(name: str, kind: str, argument: Any) -> Scalar:
            if kind != "tensor":
                return Scalar({"bool": bool, "int": int, "float": float}[kind](argument))
            if is_traced(argument):
                return _core.example_element(dtype_name(argument))
            if not isinstance(argument, Value):
                argument = Exchange([argument]).take(f"{self._name}: {name}", argument)
            return _core.example_element(argument.dtype)

        count = len(self._trace(list(map(example, self._parameters(), kinds, arguments))))
        return ["out"] if count == 1 else [f"out{i}" for i in range(count)]

    def _declare(self, kinds: Sequence[str], arguments: Sequence[Any]) -> Operator:
        if "tensor" not in kinds:
            raise Error(f"{self._name}: at least one argument must be an array")
        parameters = list(zip(self._parameters(), kinds, strict=True))
        outputs = self._outputs or self._unnamed_outputs(kinds, arguments)

        def trace(elements: Sequence[Scalar]) -> list[Scalar]:
            results = self._trace(elements)
            if len(results) != len(outputs):
                raise Error(f"it has {len(results)} results; name each in `outputs`, not {outputs}")
            return results

        core = _core.formula_operator(self._name, parameters, outputs, trace, self._is_rowwise)
        if self._gradient is None:
            return Operator(core)
        # What is a number here is a number there.
        own = tuple(dict(parameters).get(name, "tensor") for name in self._gradient._parameters())
        return Operator(core, functools.partial(self._gradient._operator, own))


class Rowwise(Pointwise):
    """A formula that may also reduce along the last axis."""

    _is_rowwise = True


class _Declared(TypedDict, total=False):
    #: The names of its results.
    outputs: Names
    #: The formula that gives its gradients.
    gradient: Pointwise | None


@overload
def rowwise(formula: Formula, /, **declared: Unpack[_Declared]) -> Rowwise: ...
@overload
def rowwise(**declared: Unpack[_Declared]) -> Callable[[Formula], Rowwise]: ...
def rowwise(formula: Formula | None = None, /, **declared: Unpack[_Declared]) -> Any:
    """As `pointwise`, for a function that uses `row_sum`, `row_mean`, `row_max` or `row_min`.

    A result that is the same for a whole row has a last axis of 1.
    """
    make = functools.partial(Rowwise, promotion=None, **declared)
    return make if formula is None else make(formula)


@overload
def pointwise(
    formula: Formula, /, *, promotion: Rules = None, **declared: Unpack[_Declared]
) -> Pointwise: ...
@overload
def pointwise(
    *, promotion: Rules = None, **declared: Unpack[_Declared]
) -> Callable[[Formula], Pointwise]: ...
def pointwise(
    formula: Formula | None = None, /, *, promotion: Rules = None, **declared: Unpack[_Declared]
) -> Any:
    """Makes an operator of a function that takes one element of each input.

    Each operation in it promotes as in PyTorch. `promotion` instead promotes all the inputs first,
    by one rule or one for each result: "default", "int_to_float", "always_bool" or "bool_to_long".

    `outputs` names its results. `gradient` is a formula whose parameters are named after this one's
    parameters and outputs, or `grad_<output>`, and whose outputs are `grad_<parameter>`.
    """
    make = functools.partial(Pointwise, promotion=promotion, **declared)
    return make if formula is None else make(formula)
