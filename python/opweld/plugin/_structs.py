"""A struct as a kernel's argument, laid out by ctypes."""

import ctypes
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opweld.plugin._descs import TensorDesc
from opweld.plugin._enums import PluginError

Aggregate = ctypes.Structure | ctypes.Union


@dataclass(frozen=True)
class Field:
    """A pointer or a number that each launch fills in."""

    name: str
    offset: int
    #: As "i32" or "f32*".
    type: str
    value: Any


def _number_type(kind: Any) -> str | None:
    code = getattr(kind, "_type_", None)
    for codes, letter in (("cbhilq", "i"), ("BHILQ", "u"), ("fd", "f")):
        if isinstance(code, str) and code in codes:
            return f"{letter}{8 * ctypes.sizeof(kind)}"
    return "bool" if code == "?" else None


def _type_of(kind: Any, name: str, value: Any) -> str:
    if issubclass(kind, ctypes._Pointer):
        return f"{_number_type(kind._type_) or 'void'}*"
    if issubclass(kind, ctypes.c_void_p | ctypes.c_char_p):
        return "void*"
    number = _number_type(kind)
    if number is None:
        raise PluginError(f"the field {name} is a {kind.__name__}, which no kernel takes")
    # ctypes has no type for a half.
    return "f16" if number == "u16" and isinstance(value, np.float16) else number


class Struct:
    """Plain bytes, and the fields that are written over them."""

    def __init__(self, plain: Aggregate) -> None:
        self.layout = type(plain)
        self.plain = bytearray(bytes(plain))
        self.fields: list[Field] = []

    def _set(self, kind: Any, name: str, offset: int, value: Any) -> None:
        value = as_argument(value)
        if issubclass(kind, ctypes.Array):
            self._set_elements(kind, name, offset, value)
        elif not issubclass(kind, Aggregate) and not isinstance(value, Struct):
            self.fields.append(Field(name, offset, _type_of(kind, name, value), value))
        elif isinstance(value, Mapping):
            self._set_members(kind, name, offset, value)
        elif isinstance(value, Struct) and value.layout is kind:
            self.plain[offset : offset + len(value.plain)] = value.plain
            self.fields += (
                replace(each, name=f"{name}.{each.name}", offset=offset + each.offset)
                for each in value.fields
            )
        else:
            raise PluginError(f"the field {name} is of type {kind.__name__}, but got {value!r}")

    def _set_members(self, kind: Any, name: str, offset: int, values: Mapping[str, Any]) -> None:
        declared = {
            each[0]: each[1:]
            for base in reversed(kind.__mro__)
            for each in vars(base).get("_fields_", ())
        }
        for member, value in values.items():
            if member not in declared:
                known = ", ".join(declared)
                raise PluginError(f"{kind.__name__} has no field {member}, only {known}")
            inner, *bits = declared[member]
            path = f"{name}.{member}".lstrip(".")
            if bits:
                raise PluginError(f"the field {path} is a bit-field; declare its whole word")
            self._set(inner, path, offset + getattr(kind, member).offset, value)

    def _set_elements(self, kind: Any, name: str, offset: int, values: Any) -> None:
        is_list = isinstance(values, Iterable) and not isinstance(values, TensorDesc | Mapping)
        items = list(values) if is_list else []
        if not is_list or len(items) > kind._length_:
            raise PluginError(
                f"the field {name} takes up to {kind._length_} values, not {values!r}"
            )
        for index, item in enumerate(items):
            at = offset + index * ctypes.sizeof(kind._type_)
            self._set(kind._type_, f"{name}[{index}]", at, item)

    def __repr__(self) -> str:
        return f"struct({self.layout.__name__})"


def as_argument(value: Any) -> Any:
    """A ctypes struct as a Struct, and anything else as it is."""
    return Struct(value) if isinstance(value, Aggregate) else value


def struct(layout: type[Aggregate], /, **fields: Any) -> Struct:
    """An argument for a kernel that takes a struct by value.

    A field takes what a parameter of its type does. An array takes a sequence, and a nested struct
    a dict or another struct. Whatever is not given is zero.
    """
    if not (isinstance(layout, type) and issubclass(layout, Aggregate)):
        raise PluginError(f"struct takes a subclass of ctypes.Structure, not {layout!r}")
    result = Struct(layout.from_buffer_copy(bytes(ctypes.sizeof(layout))))
    result._set_members(layout, "", 0, fields)
    return result
