"""Inputs as text, such as `f16|f32[?, 1:4096, 64]`: cases to freeze, and examples to check."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opweld import _core
from opweld._core import Dim, Operand
from opweld.plugin._enums import PluginError

_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_TENSOR = re.compile(
    rf"\s*([\w|\s]+)\[([\w?:=,\s]*)\]\s*(?:in\s+({_NUMBER})\s*\.\.\s*({_NUMBER})\s*)?"
)
_EXTENT = re.compile(r"(?:([A-Za-z_]\w*)\s*(?:=\s*(?=.)|$))?(?:\??|(\d+)|(\d*):(\d*))")
#: How far an example's extent goes past its least value, unless it says.
_EXAMPLE_SPAN = 64

#: An input, with the least and the largest of its elements.
ExampleInput = tuple[Operand, float, float]


@dataclass(frozen=True)
class _Extent:
    name: str | None
    least: int
    most: int | None

    @classmethod
    def of(cls, text: str) -> "_Extent":
        found = _EXTENT.fullmatch(text)
        if not text or found is None:
            raise PluginError(f"'{text}' is not an extent; write 64, 1:4096 or ?")
        name, only, least, most = found.groups()
        return cls(name, int(only or least or 0), int(only or most) if only or most else None)

    def dim(self, symbol: str) -> Dim:
        if self.least == self.most:
            return Dim(self.least)
        return Dim.symbol(symbol, self.least, *([] if self.most is None else [self.most]))


@dataclass(frozen=True)
class _Input:
    name: str
    types: str
    extents: list[_Extent]
    elements: tuple[float, float] | None

    @classmethod
    def of(cls, name: str, text: object) -> "_Input":
        found = _TENSOR.fullmatch(str(text))
        if found is None:
            raise PluginError(f"state the input {name} as 'f16|f32[?, 1:4096, 64]', not {text!r}")
        types, shape, low, high = found.groups()
        extents = [_Extent.of(each.strip()) for each in shape.split(",")] if shape.strip() else []
        if low and float(low) > float(high):
            raise PluginError(f"the elements of {name} cannot lie in {low}..{high}")
        return cls(name, types, extents, (float(low), float(high)) if low else None)


def _in_step(inputs: Sequence[_Input], shapes: Sequence[list[Dim]]) -> Iterator[list[Operand]]:
    """Inputs with several types move in step, as in an AutoTuneCombination."""
    types = ",".join(each.types for each in inputs)
    for dtypes, _ in _core.expand_formats(types, "LINEAR", len(inputs)):
        yield list(map(Operand, dtypes, shapes))


def frozen_inputs(names: Sequence[str], stated: Mapping[str, Any]) -> Iterator[list[Operand]]:
    """Each free extent is a symbol of its own."""
    inputs = [_Input.of(name, stated.get(name)) for name in names]
    for each in inputs:
        if each.elements or any(extent.name for extent in each.extents):
            raise PluginError(
                f"only an example names extents or bounds elements, as {stated[each.name]!r} does"
            )
    shapes = [
        [x.dim(f"{each.name}[{axis}]") for axis, x in enumerate(each.extents)] for each in inputs
    ]
    return _in_step(inputs, shapes)


def example_inputs(names: Sequence[str], stated: Mapping[str, Any]) -> list[list[ExampleInput]]:
    """Extents of one name are equal, and any of them may state the range."""
    inputs = [_Input.of(name, stated.get(name)) for name in names]
    ranges: dict[str, _Extent] = {}
    for extent in (extent for each in inputs for extent in each.extents):
        has_range = extent.least or extent.most is not None
        if extent.name and has_range and ranges.setdefault(extent.name, extent) != extent:
            raise PluginError(f"the extent {extent.name} has two ranges")

    def dim(extent: _Extent, symbol: str) -> Dim:
        extent = ranges.get(extent.name or "", extent)
        if extent.most is None:
            extent = _Extent(extent.name, extent.least, extent.least + _EXAMPLE_SPAN)
        return extent.dim(extent.name or symbol)

    shapes = [
        [dim(x, f"{each.name}[{axis}]") for axis, x in enumerate(each.extents)] for each in inputs
    ]
    bounds = [each.elements or (-2.0, 2.0) for each in inputs]
    return [
        [(operand, low, high) for operand, (low, high) in zip(operands, bounds, strict=True)]
        for operands in _in_step(inputs, shapes)
    ]
