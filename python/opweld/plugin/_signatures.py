"""Reading the signature of a `register` function, and checking the others against it."""

import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweld.plugin._descs import TensorDesc
from opweld.plugin._enums import PluginError
from opweld.plugin._tensor import Tensor

Function = Callable[..., Any]
EMPTY = inspect.Parameter.empty
_ELEMENTS = ("bool", "int8", "int16", "int32", "int64", "float16", "float32", "float64")

#: For each function: what its tensors are, the parameters that it must have, and those that it may.
_ROLES = {
    "impl": (Tensor, ["outputs", "stream"], ["tactic", "workspace"]),
    "cpu_impl": (Tensor, ["outputs"], ["stream", "tactic", "workspace"]),
    "aot_impl": (TensorDesc, ["outputs"], ["tactic", "workspace"]),
    "autotune": (TensorDesc, ["outputs"], []),
    "workspace": (TensorDesc, ["outputs"], ["tactic"]),
}


@dataclass(frozen=True)
class Attribute:
    #: int, float, bool, str or bytes; for an array, the name of its elements' type.
    kind: type | str
    default: Any

    def annotation(self) -> str:
        return f"npt.NDArray[np.{self.kind}]" if isinstance(self.kind, str) else self.kind.__name__

    def for_author(self, value: Any) -> Any:
        return np.array(value, self.kind) if isinstance(self.kind, str) else value


@dataclass(frozen=True)
class Parameters:
    inputs: tuple[str, ...]
    attributes: dict[str, Attribute]
    #: None for `tuple[TensorDesc, ...]`.
    output_count: int | None


def taking(parameters: Sequence[str], body: Function) -> Function:
    """A function that has these parameters, and passes them to `body` in order."""

    def function(**given: Any) -> Any:
        return body(*(given[each] for each in parameters))

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(each, kind) for each in parameters])
    vars(function)["__signature__"] = signature
    return function


def _annotations(function: Function) -> dict[str, Any]:
    try:
        return inspect.get_annotations(function, eval_str=True)
    except NameError as error:
        raise PluginError(f"its annotations cannot be read: {error}") from None


def _parameters(function: Function) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(function).parameters.values())
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise PluginError(f"its parameter {parameter} cannot be given by name")
    return parameters


def _element_of(annotation: Any) -> str | None:
    """That of `npt.NDArray[np.int32]`, however this NumPy nests it."""
    if annotation in [np.dtype(name).type for name in _ELEMENTS]:
        return str(np.dtype(annotation).name)
    return next(filter(None, map(_element_of, typing.get_args(annotation))), None)


def _attribute_kind(annotation: Any) -> type | str | None:
    if annotation in (int, float, bool, str, bytes):
        return typing.cast(type, annotation)
    is_array = "ndarray" in repr(typing.get_origin(annotation)).lower()
    return _element_of(annotation) if is_array else None


def _is_kind(annotation: Any, kind: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, kind)


def _output_count(annotation: Any) -> int | None:
    items = typing.get_args(annotation) if typing.get_origin(annotation) is tuple else [annotation]
    if items and all(_is_kind(item, TensorDesc) for item in items if item is not ...):
        return None if ... in items else len(items)
    raise PluginError("its result must be annotated as a TensorDesc, or a tuple of them")


def _read_register(function: Function, output_names: Sequence[str]) -> Parameters:
    annotations = _annotations(function)
    inputs: list[str] = []
    attributes: dict[str, Attribute] = {}
    for parameter in _parameters(function):
        name, annotation = parameter.name, annotations.get(parameter.name)
        if annotation is TensorDesc:
            if attributes or parameter.default is not EMPTY:
                raise PluginError(f"its input {name} has a default, or comes after an attribute")
            inputs.append(name)
        elif name == "aot":
            raise PluginError("the attribute name aot is reserved")
        elif kind := _attribute_kind(annotation):
            attributes[name] = Attribute(kind, parameter.default)
        else:
            raise PluginError(
                f"its parameter {name} must be annotated as TensorDesc, int, float, bool, str, "
                f"bytes, or npt.NDArray of {', '.join(_ELEMENTS)}"
            )
    if not inputs:
        raise PluginError("it has no input")
    count = _output_count(annotations.get("return"))
    if output_names and count not in (None, len(output_names)):
        raise PluginError(f"it returns {count} outputs, but `outputs` names {len(output_names)}")
    return Parameters(tuple(inputs), attributes, len(output_names) or count)


def read_register(plugin_id: str, function: Function, output_names: Sequence[str]) -> Parameters:
    try:
        return _read_register(function, output_names)
    except PluginError as error:
        expected = (
            "(input: TensorDesc, ..., attribute: int, ...) -> TensorDesc | tuple[TensorDesc, ...]"
        )
        raise PluginError(f"{plugin_id}: register: {error}; expected {expected}") from None


def _check(role: str, function: Function, declared: Parameters) -> None:
    tensor, required, optional = _ROLES[role]
    annotations = _annotations(function)
    names = [parameter.name for parameter in _parameters(function)]
    count = len(declared.inputs)
    if tuple(names[:count]) != declared.inputs:
        raise PluginError(f"it must start with the inputs {', '.join(declared.inputs)}")
    if missing := [name for name in required if name not in names]:
        raise PluginError(f"it lacks the parameter {missing[0]}")
    for name in names:
        annotation = annotations.get(name, EMPTY)
        if name in declared.inputs:
            fits = annotation is tensor
        elif name in declared.attributes:
            fits = _attribute_kind(annotation) == declared.attributes[name].kind
        elif name == "outputs":
            items = typing.get_args(annotation)
            fits = annotation is tuple or (
                bool(items) and all(item is ... or _is_kind(item, tensor) for item in items)
            )
        elif name in required + optional:
            fits = name == "workspace" or _is_kind(annotation, int)
        else:
            raise PluginError(f"its parameter {name} is not an attribute")
        if annotation is not EMPTY and not fits:
            raise PluginError(f"its parameter {name} is annotated as {annotation}")
    if tensor is Tensor and annotations.get("return") is not None:
        raise PluginError("it writes its outputs, and returns None")


def check_function(plugin_id: str, role: str, function: Function, declared: Parameters) -> None:
    try:
        _check(role, function, declared)
    except PluginError as error:
        tensor, required, optional = _ROLES[role]
        types = {"outputs": f"tuple[{tensor.__name__}, ...]", "workspace": tensor.__name__}
        parts = [f"{name}: {tensor.__name__}" for name in declared.inputs]
        parts += [f"[{name}: {each.annotation()}]" for name, each in declared.attributes.items()]
        parts += [f"{name}: {types.get(name, 'int')}" for name in required]
        parts += [f"[{name}: {types.get(name, 'int')}]" for name in optional]
        raise PluginError(f"{plugin_id}: {role}: {error}; expected ({', '.join(parts)})") from None
