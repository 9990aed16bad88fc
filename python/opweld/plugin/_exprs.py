"""Symbolic integers: `Dim` under the names that `tensorrt.plugin` has."""

import builtins
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, ClassVar, NoReturn, Self

from opweld import _core
from opweld._core import Condition, Dim, Scalar
from opweld.plugin._enums import PluginError

#: While an operator is being frozen: its free int attributes as floats, by the name of their
#: symbols.
free_numbers: ContextVar[dict[str, Scalar]] = ContextVar("free_numbers")


class Varying(int):
    """The -1 of a Shape. It compares, but a grid or a size made from it would be quietly wrong."""

    def refuse(self, *_: object) -> NoReturn:
        raise PluginError("this extent varies, so its shape has -1; use its shape_expr")

    # NumPy's scalars leave the arithmetic to this class.
    __array_ufunc__ = None
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = refuse
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = __mod__ = __rmod__ = refuse
    __divmod__ = __rdivmod__ = __pow__ = __rpow__ = __lshift__ = __rshift__ = refuse


def to_dim(value: Any) -> Dim:
    if isinstance(value, Varying):
        value.refuse()
    if isinstance(value, SymIntExpr):
        return value._known()
    if isinstance(value, Dim):
        return value
    if isinstance(value, numbers.Integral):
        return Dim(int(value))
    raise PluginError(f"{value!r} is not an integer or a ShapeExpr")


def _as_float(dim: Dim) -> Any:
    """A float is fixed for a whole range of shapes, so it can follow only from attributes."""

    def apply(name: str, a: Any, b: Any) -> Any:
        if name in ("eq", "lt"):
            return getattr(operator, name)(a, b).to("float64")
        extremes = {"min": _core.minimum, "max": _core.maximum}
        return (extremes.get(name) or getattr(operator, name))(a, b)

    try:
        return _core.lower(dim, free_numbers.get({}), apply)
    except KeyError:
        raise PluginError(
            f"{dim} varies, so no float can follow from it; pass it to the kernel"
        ) from None


def _binary(
    on_dims: Callable[[Dim, Dim], Dim] | None, on_floats: Callable[[Any, Any], Any]
) -> tuple[Any, Any]:
    def apply(self: "SymIntExpr", other: Any, order: int) -> Any:
        is_integer = isinstance(other, SymIntExpr | numbers.Integral)
        if is_integer and on_dims is not None:
            return self._derive(on_dims(*[self._known(), to_dim(other)][::order]), other)
        if not is_integer and not isinstance(other, numbers.Real | Scalar):
            return NotImplemented
        operands = [_as_float(self._known()), _as_float(to_dim(other)) if is_integer else other]
        return on_floats(*operands[::order])

    return (lambda self, other: apply(self, other, 1)), (lambda self, other: apply(self, other, -1))


def _comparison(compare: Callable[[Any, Any], Any]) -> Any:
    return _binary(lambda a, b: _core.where(compare(a, b), Dim(1), Dim(0)), compare)[0]


class SymExpr:
    """A number that may be known only at run time."""


class SymIntExpr(SymExpr):
    """A symbolic integer. A comparison gives 1 or 0; as a bool, that raises unless it is the same
    for all shapes."""

    #: The bits that a Triton kernel gets it in, if that is stated.
    _bits: ClassVar[int | None] = None
    # NumPy's scalars leave the arithmetic to this class.
    __array_ufunc__ = None

    def __init__(self, value: Any = None) -> None:
        is_empty = value is None or (isinstance(value, SymIntExpr) and value._dim is None)
        self._dim: Dim | None = None if is_empty else to_dim(value)
        self._from_size: bool = getattr(value, "_from_size", False)
        bounds = 1 << ((self._bits or 64) - 1)
        if (
            self._dim is not None
            and self._dim.is_constant
            and not -bounds <= int(self._dim) < bounds
        ):
            raise PluginError(f"{self._dim} does not fit {type(self).__name__}")

    def _known(self) -> Dim:
        if self._dim is None:
            raise PluginError(f"this {type(self).__name__} was given no value")
        return self._dim

    def _derive(self, dim: Dim, other: Any = None) -> "SymIntExpr":
        kinds = [type(each) for each in (self, other) if getattr(each, "_bits", None)]
        widest = builtins.max(kinds, key=lambda kind: kind._bits or 0, default=None)
        result = (widest or (ShapeExpr if isinstance(self, ShapeExpr) else SymIntExpr))(dim)
        result._from_size = self._from_size or getattr(other, "_from_size", False)
        return result

    def _condition(self) -> Condition:
        return self._known() != 0

    __add__, __radd__ = _binary(operator.add, operator.add)
    __sub__, __rsub__ = _binary(operator.sub, operator.sub)
    __mul__, __rmul__ = _binary(operator.mul, operator.mul)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv, operator.floordiv)
    __mod__, __rmod__ = _binary(operator.mod, operator.mod)
    __truediv__, __rtruediv__ = _binary(None, operator.truediv)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> "SymIntExpr":
        return self._derive(-self._known())

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Any:
        return max(self, -self)

    def __rpow__(self, base: Any) -> Any:
        return base ** (int(self) if self.is_constant else _as_float(self._known()))

    def __pow__(self, exponent: Any) -> Any:
        if not isinstance(exponent, int) or exponent < 0:
            return _as_float(self._known()) ** exponent
        return self._derive(Dim(1)) if exponent == 0 else self * self ** (exponent - 1)

    def __bool__(self) -> bool:
        return bool(self._condition())

    def __index__(self) -> int:
        return self.constant_value()

    def __hash__(self) -> int:
        self._refuse_if_free("looked up in a table")
        return hash(self._dim)

    def __str__(self) -> str:
        self._refuse_if_free("put in text")
        return repr(self)

    def _refuse_if_free(self, use: str) -> None:
        """These uses would quietly go wrong, where a comparison raises."""
        if any(name in repr(self._dim) for name in free_numbers.get({})):
            raise PluginError(f"an attribute that is free cannot be {use}")

    @property
    def is_constant(self) -> bool:
        """Whether it has one value for all shapes."""
        return self._dim is not None and self._dim.is_constant

    def constant_value(self) -> int:
        """Its value. It raises unless it is a constant."""
        if not self.is_constant:
            raise PluginError(f"{self!r} is not a constant; a Shape has its `max`")
        return int(self._known())

    def __repr__(self) -> str:
        return f"{type(self).__name__}[{'' if self._dim is None else self._dim}]"


class SymInt8(SymIntExpr):
    """A symbolic integer that a Triton kernel gets in 8 bits."""

    _bits = 8


class SymInt16(SymIntExpr):
    """A symbolic integer that a Triton kernel gets in 16 bits."""

    _bits = 16


class SymInt32(SymIntExpr):
    """A symbolic integer that a Triton kernel gets in 32 bits."""

    _bits: ClassVar[int | None] = 32


class SymInt64(SymIntExpr):
    """A symbolic integer that a Triton kernel gets in 64 bits."""

    _bits = 64


class ShapeExpr(SymInt32):
    """An extent, or an expression of extents. It has 64 bits until a kernel takes it."""

    _bits = None

    @property
    def is_fake(self) -> bool:
        """Whether it was made with no value. A descriptor's extents always have values."""
        return self._dim is None

    @property
    def is_size_tensor(self) -> bool:
        """Whether it depends on a size tensor."""
        return self._from_size


class SizeTensorShapeExpr(ShapeExpr):
    """The extent that a size tensor holds."""

    def __init__(self, size_tensor_desc: Any) -> None:
        super().__init__(size_tensor_desc._symbol)
        self._from_size = True


def _of_two(function: Callable[[Dim, Dim], Dim], first: Any, second: Any) -> Any:
    model = first if isinstance(first, SymIntExpr) else ShapeExpr(first)
    return model._derive(function(to_dim(first), to_dim(second)), second)


def cdiv(first: "int | SymIntExpr", second: "int | SymIntExpr") -> Any:
    """Division that rounds up."""
    return _of_two(_core.cdiv, first, second)


def min(first: "int | SymIntExpr", second: "int | SymIntExpr") -> Any:
    """The smaller of two integers, which may be symbolic."""
    return _of_two(_core.minimum, first, second)


def max(first: "int | SymIntExpr", second: "int | SymIntExpr") -> Any:
    """The larger of two integers, which may be symbolic."""
    return _of_two(_core.maximum, first, second)


class SymExprs:
    """A list of a kernel's scalar arguments, of fixed length: symbolic integers, and floats."""

    def __init__(self, length: int) -> None:
        self._items: list[Any] = [None] * length
        self._is_immutable = False

    @classmethod
    def from_tuple(cls, shape_exprs: Iterable[Any]) -> Self:
        """A list of these items."""
        items = list(shape_exprs)
        result = cls(len(items))
        result._items = [result._accept(item) for item in items]
        return result

    def _accept(self, item: Any) -> Any:
        is_real = isinstance(item, numbers.Real | Scalar) and not isinstance(item, numbers.Integral)
        return item if is_real or isinstance(item, SymIntExpr) else SymIntExpr(item)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __setitem__(self, index: int, item: Any) -> None:
        if self._is_immutable:
            raise PluginError("this descriptor is immutable; change its like() instead")
        self._items[operator.index(index)] = self._accept(item)

    def __eq__(self, other: object) -> Any:
        """1 where every item is equal, and else 0."""
        if not isinstance(other, SymExprs | tuple | list):
            return NotImplemented
        if len(other) != len(self):
            return ShapeExpr(0)
        return math.prod(map(operator.eq, self, other), start=ShapeExpr(1))

    def __ne__(self, other: object) -> Any:
        is_equal = self.__eq__(other)
        return is_equal if is_equal is NotImplemented else 1 - is_equal

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._items}"


class SymIntExprs(SymExprs):
    """A SymExprs that holds only integers."""

    def _accept(self, item: Any) -> Any:
        return item if isinstance(item, SymIntExpr) else SymIntExpr(item)


class ShapeExprs(SymExprs):
    """The extents of a tensor."""

    def __init__(self, length: int) -> None:
        if length > 8:
            raise PluginError(f"a tensor has at most 8 axes, not {length}")
        super().__init__(length)

    def _accept(self, item: Any) -> Any:
        return item if isinstance(item, ShapeExpr) else ShapeExpr(item)

    def numel(self) -> Any:
        """The number of elements, as a symbolic integer."""
        product = ShapeExpr(1)
        for extent in self:
            product = product * extent
        return product
