"""What an operator's functions know of its tensors before it runs."""

import itertools
import math
import numbers
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from opweld import _core
from opweld._core import Condition, Dim
from opweld.plugin._enums import DataType, PluginError, TensorFormat
from opweld.plugin._exprs import (
    ShapeExpr,
    ShapeExprs,
    SizeTensorShapeExpr,
    SymIntExpr,
    Varying,
    to_dim,
)

#: While a `register` function runs: the rules that it has stated.
rules: ContextVar[list[tuple[Condition, str]]] = ContextVar("rules")

_INTEGERS: dict[str, Any] = {
    "min": min,
    "max": max,
    "eq": lambda a, b: int(a == b),
    "lt": lambda a, b: int(a < b),
}


def typical_value(dim: Dim, typical: Mapping[str, int]) -> int | None:
    def apply(name: str, a: int, b: int) -> Any:
        return _INTEGERS[name](a, b) if name in _INTEGERS else getattr(operator, name)(a, b)

    try:
        return int(_core.lower(dim, dict(typical), apply))
    except KeyError:
        return None


class Shape:
    """Extents as numbers, with -1 for one that varies."""

    def __init__(self, tensor_desc: Iterable[int] | None = None) -> None:
        self._extents = [
            operator.index(each) for each in (() if tensor_desc is None else tensor_desc)
        ]
        self._range: Sequence[tuple[int, ...]] | None = None
        self._is_immutable = False

    @classmethod
    def _of(cls, dims: Sequence[Dim], typical: Mapping[str, int]) -> "Shape":
        shape = cls()
        shape._extents = [int(dim) if dim.is_constant else Varying(-1) for dim in dims]
        least = tuple(max(dim.min, 0) for dim in dims)
        usual = (typical_value(dim, typical) for dim in dims)
        opt = tuple(
            low if value is None else value for low, value in zip(least, usual, strict=True)
        )
        shape._range = least, opt, tuple(dim.max for dim in dims)
        shape._is_immutable = True
        return shape

    def _bound(self, which: int) -> tuple[int, ...]:
        if self._range is None and self.is_dynamic:
            raise PluginError(f"nothing is known of the range of {self}")
        return tuple(self) if self._range is None else self._range[which]

    @property
    def is_dynamic(self) -> bool:
        """Whether any extent varies."""
        return -1 in self._extents

    @property
    def min(self) -> tuple[int, ...]:
        """The smallest shape."""
        return self._bound(0)

    @property
    def opt(self) -> tuple[int, ...]:
        """The shape that the operator is tuned for. A pack has no such shape, so there it is
        `min`."""
        return self._bound(1)

    @property
    def max(self) -> tuple[int, ...]:
        """The largest shape, in which 2**63 - 1 stands for no bound."""
        return self._bound(2)

    def numel(self) -> int:
        """The number of elements. It raises if an extent varies."""
        if self.is_dynamic:
            raise PluginError(f"{self} varies, so it has no one size; use shape_expr.numel()")
        return math.prod(self._extents)

    def __len__(self) -> int:
        return len(self._extents)

    def __iter__(self) -> Iterator[int]:
        return iter(self._extents)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self._extents)[index]

    def __setitem__(self, index: int, value: int) -> None:
        if self._is_immutable:
            raise PluginError("this Shape is immutable; change a Shape(shape) instead")
        self._extents[index] = operator.index(value)

    def __eq__(self, other: object) -> bool:
        if self.is_dynamic and self._range is not None and isinstance(other, Shape):
            raise PluginError(f"{self} varies, so compare the shape_expr instead")
        return isinstance(other, Shape | tuple | list) and self._extents == list(other)

    def __repr__(self) -> str:
        return f"Shape{tuple(self)}"


class TensorDesc:
    """The type and shape of a tensor. A descriptor that a function is given is immutable."""

    def __init__(
        self,
        shape_expr: Any = None,
        dtype: Any = None,
        format: Any = None,
        scale: float | None = None,
    ) -> None:
        self._is_immutable = False
        self._aliased: TensorDesc | None = None
        self._typical: Mapping[str, int] = {}
        #: Its position among the inputs and outputs, or its offset in the workspace.
        self._place: int | Dim | None = None
        self.shape_expr: Any = shape_expr
        self.dtype: Any = dtype
        self.format: Any = TensorFormat.LINEAR if format is None else format
        self.scale = 1.0 if scale is None else scale

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and self._is_immutable:
            raise PluginError(f"this descriptor is immutable; set the {name} of its like() instead")
        convert = {
            "shape_expr": ShapeExprs.from_tuple,
            "dtype": DataType.of,
            "format": TensorFormat.of,
        }.get(name)
        super().__setattr__(name, convert(value) if convert and value is not None else value)

    def _settle(self, place: int | Dim | None, typical: Mapping[str, int]) -> "TensorDesc":
        self._place, self._typical = place, typical
        self._is_immutable = self.shape_expr._is_immutable = True
        return self

    def _operand(self) -> _core.Operand:
        if (
            self.shape_expr is None
            or self.dtype is None
            or any(each is None for each in self.shape_expr)
        ):
            raise PluginError(f"{self} lacks its dtype or an extent")
        return _core.Operand(self.dtype.long_name, list(map(to_dim, self.shape_expr)), self.scale)

    def like(self) -> "TensorDesc":
        """A mutable descriptor of another tensor, of this type and shape."""
        other = TensorDesc(self.shape_expr, self.dtype, self.format, self.scale)
        other._typical = self._typical
        return other

    def aliased(self) -> "TensorDesc":
        """Describes an output in this input's memory."""
        other = self.like()._settle(None, self._typical)
        other._aliased = self._aliased or self
        return other

    def get_aliased(self) -> "TensorDesc | None":
        """The input whose memory this output shares, or None."""
        return self._aliased

    @property
    def is_aliased(self) -> bool:
        """Whether it describes an output in an input's memory."""
        return self._aliased is not None

    @property
    def is_size_tensor(self) -> bool:
        """Whether it is a SizeTensorDesc."""
        return isinstance(self, SizeTensorDesc)

    @property
    def has_shape_expr(self) -> bool:
        """Whether `shape_expr` has been set."""
        return self.shape_expr is not None

    @property
    def has_shape(self) -> bool:
        """Whether `shape` can be read. In a `register` function it can only if no extent varies,
        since a -1 would quietly become part of an output's shape."""
        if rules.get(None) is None or not self.has_shape_expr:
            return self.has_shape_expr
        return all(extent.is_constant for extent in self.shape_expr)

    @property
    def shape(self) -> Shape:
        """Its extents as numbers. For arithmetic on extents that vary, use `shape_expr`."""
        if not self.has_shape:
            raise PluginError(f"{self} has no fixed shape here; use its shape_expr")
        return Shape._of(self._operand().shape, self._typical)

    @property
    def strides(self) -> tuple[ShapeExpr, ...]:
        """Its strides in elements, for its format."""
        return tuple(map(ShapeExpr, self._operand().strides(self.format.name)))

    @property
    def ndim(self) -> int:
        return len(self.shape_expr)

    @property
    def is_dynamic(self) -> bool:
        """Whether any extent varies."""
        return not all(extent.is_constant for extent in self.shape_expr)

    def numel(self) -> int:
        """The number of elements. It raises if an extent varies."""
        return self.shape.numel()

    def __repr__(self) -> str:
        extents = self.shape_expr and [getattr(each, "_dim", None) for each in self.shape_expr]
        return f"{type(self).__name__}({self.dtype and self.dtype.long_name}, {extents or []})"


class SizeTensorDesc(TensorDesc):
    """A scalar output that the body writes, and that is an extent of other outputs."""

    _numbers = itertools.count()

    def __init__(self, opt: Any, upper_bound: Any) -> None:
        super().__init__((), DataType.INT32)
        self._index: int | None = None
        self.opt, self.upper_bound = ShapeExpr(opt), ShapeExpr(upper_bound)
        if self.opt.is_size_tensor or self.upper_bound.is_size_tensor:
            raise PluginError("the bounds of a size tensor cannot depend on another")
        self._symbol = Dim.symbol(f"#{next(self._numbers)}", 0, max(to_dim(upper_bound).max, 1))

    @classmethod
    def _of(cls, size: _core.Size) -> "SizeTensorDesc":
        desc = cls(size.typical, size.upper)
        desc._symbol, desc._index = size.symbol, size.output
        return desc

    @property
    def index(self) -> int | None:
        """Its position among the outputs, once it has been returned."""
        return self._index

    def expr(self) -> SizeTensorShapeExpr:
        """The value that it will hold, as an extent for another output's shape."""
        return SizeTensorShapeExpr(self)


def size_tensor(opt: Any, upper_bound: Any) -> SizeTensorDesc:
    """Describes a data-dependent extent. Memory is reserved for `upper_bound`, and later operators
    are tuned for `opt`."""
    return SizeTensorDesc(opt, upper_bound)


def from_shape_expr(shape_expr: Iterable[Any], dtype: Any) -> TensorDesc:
    """A descriptor with these extents and this type."""
    return TensorDesc(shape_expr, dtype)


def require(condition: Any, message: str) -> None:
    """In a `register` function, states a rule for the inputs. If the rule depends on shapes, each
    run checks it."""
    stated = rules.get(None)
    if stated is None:
        raise PluginError("require() belongs in a register function")
    if not isinstance(condition, SymIntExpr | numbers.Integral):
        condition = bool(condition)
    holds = to_dim(condition) != 0
    if _core.where(holds, Dim(1), Dim(0)).max == 0:
        raise PluginError(message)
    stated.append((holds, message))
