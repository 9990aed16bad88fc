"""Pointwise and row-wise operators from Python functions of one element."""

import functools
import inspect
import numbers
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import numpy as np

from opweld import _core
from opweld._arrays import Exchange
from opweld._core import Error, Promotion, Scalar, Value
from opweld._pack import Operator

Formula = Callable[..., Any]
Rules = str | Sequence[str] | None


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


class Pointwise(_core.QuickCallable):
    """A formula as an operator for any shapes, strides and types.

    On arrays it runs at once, into `out` if that is given; on graph values it adds a node.
    Python numbers are passed at run time, so no kernel depends on their values.
    """

    _is_rowwise = False

    def __init__(self, formula: Formula, promotion: Rules) -> None:
        super().__init__()
        names = [promotion] if isinstance(promotion, str) else list(promotion or [])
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
        functools.update_wrapper(self, formula)

    def _call(self, /, *given: Any, out: Any = None, **keywords: Any) -> Any:
        arguments = self._bind(given, keywords)
        if any(isinstance(argument, Scalar) for argument in arguments):
            return self._formula_of(*arguments)
        kinds = tuple(map(_kind, arguments))
        if kinds not in self._by_kinds:
            self._by_kinds[kinds] = self._declare(kinds, arguments)
        operator = self._by_kinds[kinds]
        self.learn(operator._core, self._parameters(), arguments)
        return operator._call(out=out, **dict(zip(self._parameters(), arguments, strict=True)))

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if its module has it under one, as a function pickles; otherwise by its
        formula."""
        name = getattr(self._formula, "__qualname__", "")
        module = sys.modules.get(self.__module__)
        if self.__module__ != "__main__" and getattr(module, name, None) is self:
            return name
        return type(self), (self._formula, [rule.name for rule in self._rules])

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

    def _declare(self, kinds: Sequence[str], arguments: Sequence[Any]) -> Operator:
        if "tensor" not in kinds:
            raise Error(f"{self._name}: at least one argument must be an array")

        def example(name: str, kind: str, argument: Any) -> Scalar:
            if kind != "tensor":
                return Scalar({"bool": bool, "int": int, "float": float}[kind](argument))
            if not isinstance(argument, Value):
                argument = Exchange([argument]).take(f"{self._name}: {name}", argument)
            return _core.example_element(argument.dtype)

        names = self._parameters()
        outputs = len(self._trace(list(map(example, names, kinds, arguments))))
        core = _core.formula_operator(
            self._name, list(zip(names, kinds, strict=True)), outputs, self._trace, self._is_rowwise
        )
        return Operator(core)


class Rowwise(Pointwise):
    """A formula that may also reduce along the last axis."""

    _is_rowwise = True


def rowwise(formula: Formula, /) -> Rowwise:
    """As `pointwise`, for a function that uses `row_sum`, `row_mean`, `row_max` or `row_min`.

    A result that is the same for a whole row has a last axis of 1.
    """
    return Rowwise(formula, None)


@overload
def pointwise(formula: Formula, /, *, promotion: Rules = None) -> Pointwise: ...
@overload
def pointwise(*, promotion: Rules = None) -> Callable[[Formula], Pointwise]: ...
def pointwise(formula: Formula | None = None, /, *, promotion: Rules = None) -> Any:
    """Makes an operator of a function that takes one element of each input.

    Each operation in it promotes as in PyTorch. `promotion` instead promotes all the inputs first,
    by one rule or one for each result: "default", "int_to_float", "always_bool" or "bool_to_long".
    """
    if formula is None:
        return functools.partial(Pointwise, promotion=promotion)
    return Pointwise(formula, promotion)
