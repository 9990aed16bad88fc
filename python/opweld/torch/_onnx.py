"""Teaching `torch.onnx.export` the node by which other hosts find a pack's operator."""

import contextlib
import contextvars
import functools
import importlib.util
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from opweld import _core
from opweld.torch._operator import TorchOperator

_is_converting = contextvars.ContextVar("is_converting", default=False)


@contextlib.contextmanager
def without_mutations() -> Iterator[None]:
    """While a graph is made functional in here, its in-place operators take their form for ONNX."""
    token = _is_converting.set(True)
    try:
        yield
    finally:
        _is_converting.reset(token)


def add_onnx_form(operator: TorchOperator) -> None:
    if importlib.util.find_spec("onnxscript") is None:
        return
    try:
        # The exporter takes mappings publicly only as an argument of each export.
        from torch.onnx._internal.exporter._torchlib._torchlib_registry import onnx_impl
    except ImportError as error:
        warnings.warn(
            f"this PyTorch will not export {operator.core.name} to ONNX: {error}", stacklevel=3
        )
        return
    name = _define_functional(operator) if max(operator.core.aliases) >= 0 else operator.name
    onnx_impl(operator.overload(name), no_compile=True)(functools.partial(_add_call, operator))


def _define_functional(operator: TorchOperator) -> str:
    """ONNX changes no tensor, so while it is exported an in-place operator becomes another that
    returns every output, followed by copies."""
    from torch._subclasses.functional_tensor import FunctionalTensorMode

    aliases = operator.core.aliases
    name = f"_{operator.name}_for_onnx"
    parameters = operator.schema[len(operator.name) : operator.schema.rindex(" -> ")]
    operator.library.define(
        f"{name}{re.sub(r'Tensor[(]a[0-9]+![)]', 'Tensor', parameters)} -> Tensor[]"
    )
    torch.library.register_fake(
        f"{operator.space}::{name}", operator.fake_outputs, lib=operator.library
    )

    def functionalize(mode: Any, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if not torch.onnx.is_in_onnx_export() and not _is_converting.get():
            return mode.__torch_dispatch__(function, types, arguments, keywords)
        with mode:
            outputs = operator.overload(name)(*arguments, **keywords)
            for output, alias in zip(outputs, aliases, strict=True):
                if alias >= 0:
                    arguments[alias].copy_(output.reshape(arguments[alias].shape))
        return operator.returned(outputs)

    torch.library.register_torch_dispatch(
        operator.overload(operator.name), FunctionalTensorMode, functionalize, lib=operator.library
    )
    return name


def _as_text(value: bytes) -> str | bytes:
    """The exporter warns of bytes, though it writes them."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


def add_node(
    domain: str, kind: str, inputs: list[Any], attributes: list[Any], outputs: int = 1
) -> list[Any]:
    """To the graph that the exporter is writing."""
    from onnxscript import ir
    from torch.onnx._internal.exporter import _core as exporter

    made = ir.Node(
        domain, kind, inputs, attributes, num_outputs=outputs, version=1 if domain else None
    )
    exporter.current_tracer.nodes.append(made)
    return list(made.outputs)


def _add_call(operator: TorchOperator, *arguments: Any, **keywords: Any) -> Any:
    from onnxscript import ir

    def constant(values: Any, dtype: str) -> Any:
        return add_node(
            "", "Constant", [], [ir.AttrTensor("value", ir.tensor(np.array(values, dtype)))]
        )[0]

    def numbers(items: Any) -> Any:
        if all(isinstance(each, int) for each in items):
            return constant(items, "int64")
        parts = [
            constant([each], "int64")
            if isinstance(each, int)
            else add_node("", "Reshape", [each, constant([1], "int64")], [])[0]
            for each in items
        ]
        return add_node("", "Concat", parts, [ir.AttrInt64("axis", 0)])[0]

    def node_input(kind: str, value: Any) -> Any:
        if value is None:
            return constant([0], "float32")
        return numbers(value) if kind == "shape" else value

    given, attributes = operator.split(arguments, keywords)
    while given[-1][1] is None:
        given.pop()
    omitted = [i for i, (_, value) in enumerate(given) if value is None]
    inputs = [node_input(kind, value) for kind, value in given]
    core = operator.core
    values = _core.node_attributes(core, attributes, omitted, len(inputs), aliases=False)
    fields = [
        ir.AttrString(name, _as_text(value))
        if isinstance(value, bytes)
        else ir.convenience.convert_attribute(name, value)
        for name, value in values.items()
    ]
    outputs = add_node(
        operator.space, core.name.partition("::")[2], inputs, fields, len(core.aliases)
    )
    return outputs[0] if core.aliases == [-1] else outputs
