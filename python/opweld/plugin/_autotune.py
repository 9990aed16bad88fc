"""The types, formats and tactics that an operator offers."""

import numbers
from collections.abc import Iterable

from opweld import _core
from opweld._core import Error
from opweld.plugin._enums import PluginError

Formats = tuple[tuple[str, ...], tuple[str, ...]]


class AutoTuneCombination:
    """Types and layouts for the inputs and then the outputs, with commas between the positions.

    `"FP32|FP16, FP32|FP16"` gives two combinations: both FP32, or both FP16. `"FP32*FP16,
    FP32*FP16"` gives all four. A single position stands for every position.
    """

    def __init__(
        self,
        io_types: str | None = None,
        layouts: str | None = None,
        tactics: Iterable[int] | None = None,
    ) -> None:
        self.io_types: list[str | None] = []
        self.layouts: list[str | None] = []
        self._tactics: list[int] = []
        if io_types is not None:
            _expand(
                io_types,
                layouts or "LINEAR",
                max(io_types.count(","), (layouts or "").count(",")) + 1,
            )
            self.io_types += map(str.strip, io_types.split(","))
            self.layouts += map(str.strip, (layouts or "LINEAR").split(","))
            self.layouts *= len(self.io_types) if len(self.layouts) == 1 else 1
        elif layouts is not None:
            raise PluginError("layouts need io_types")
        if tactics is not None:
            self.tactics(tactics)

    def pos(self, pos: int | Iterable[int], io_types: str, layouts: str = "LINEAR") -> None:
        """Gives some positions their types and layouts."""
        positions = list(pos) if isinstance(pos, Iterable) else [pos]
        _expand(io_types, layouts, 1)
        for position in positions:
            if position < 0 or any(self.io_types[position : position + 1]):
                raise PluginError(f"the position {position} is negative, or has its types already")
        for position in positions:
            for column, text in ((self.io_types, io_types), (self.layouts, layouts)):
                column += [None] * (position + 1 - len(column))
                column[position] = text

    def tactics(self, tactics: Iterable[int]) -> None:
        """The numbers that the body's `tactic` may be. Each is timed."""
        given = list(tactics)
        if not all(isinstance(each, numbers.Integral) and 0 < each < 2**31 for each in given):
            raise PluginError(f"tactics are positive 32-bit integers, not {given}")
        self._tactics = list(dict.fromkeys(map(int, given)))


def _expand(types: str, layouts: str, positions: int) -> list[Formats]:
    try:
        return [(tuple(a), tuple(b)) for a, b in _core.expand_formats(types, layouts, positions)]
    except Error as error:
        raise PluginError(str(error)) from None


def tactics_by_formats(combinations: object, positions: int) -> dict[Formats, list[int]]:
    """Each distinct combination of types and layouts. With no tactics listed, it has tactic 0."""
    if not isinstance(combinations, list | tuple) or not all(
        isinstance(each, AutoTuneCombination) for each in combinations
    ):
        raise PluginError(
            f"autotune must return a list of AutoTuneCombination, not {combinations!r}"
        )
    found: dict[Formats, list[int]] = {}
    for each in combinations:
        if None in each.io_types or not each.io_types:
            raise PluginError(f"autotune leaves a position without types: {each.io_types}")
        for formats in _expand(",".join(each.io_types), ",".join(each.layouts), positions):
            found[formats] = list(dict.fromkeys(found.get(formats, []) + each._tactics))
    return {formats: tactics or [0] for formats, tactics in found.items()}
