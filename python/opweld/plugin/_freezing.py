"""Running an operator's functions once for each stated case, so that a pack can do without them."""

import contextlib
import importlib.util
import itertools
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opweld import _core
from opweld._core import Error, Operand, Resolved, ScriptedTactic
from opweld.plugin._enums import PluginError
from opweld.plugin._exprs import ShapeExpr, free_numbers
from opweld.plugin._notation import frozen_inputs
from opweld.plugin._registry import Plugin
from opweld.plugin._script import Question, Script
from opweld.plugin._signatures import EMPTY
from opweld.plugin._triton import as_current_target


@dataclass
class Case:
    inputs: list[Operand]
    fixed: dict[str, Any]
    free: list[str]
    signature: Resolved
    aliases: tuple[int, ...]
    scripted_tactics: dict[int, list[ScriptedTactic]]


def _trace(
    script: Script,
    inputs: list[Operand],
    values: dict[str, Any],
    free: Sequence[str],
    architectures: Sequence[int],
) -> Case:
    declared = script.parameters.attributes
    fixed = script.schema([-1]).complete(dict.fromkeys(free, 0) | values)
    attributes, as_floats = dict(fixed), {}
    for name in free:
        position = list(declared).index(name)
        del fixed[name]
        if declared[name].kind is float:
            attributes[name] = _core.free_number(position, "float64")
        else:
            symbol = _core.free_integer(position)
            attributes[name] = ShapeExpr(symbol)
            as_floats[repr(symbol)] = _core.free_number(position, "int64").to("float64")

    token = free_numbers.set(as_floats)
    try:
        signature, aliases = script.describe(Question(inputs, attributes))
        outputs = [
            Operand(each.dtype, list(map(signature.upper_bound, each.shape)), each.scale)
            for each in signature.outputs
        ]
        scripted_tactics = {}
        for architecture in architectures:
            has_triton = importlib.util.find_spec("triton") is not None
            with as_current_target(architecture) if has_triton else contextlib.nullcontext():
                scripted_tactics[architecture] = script.scripted_tactics(
                    Question(inputs, attributes, {}, architecture), outputs
                )
        return Case(inputs, fixed, list(free), signature, aliases, scripted_tactics)
    finally:
        free_numbers.reset(token)


def _fails_as(error: Exception, function: Callable[[], object]) -> bool:
    try:
        function()
    except Exception as other:
        return repr(other) == repr(error)
    return False


def _authors_line(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [each for each in frames if Path(each.filename).parent != Path(__file__).parent]
    return f" at {theirs[0].filename}:{theirs[0].lineno}" if theirs else ""


def _as_free_as_possible(
    script: Script, inputs: list[Operand], values: dict[str, Any], architectures: Sequence[int]
) -> Case:
    """A number that is not stated stays free if the functions allow, and else takes its default."""
    declared = script.parameters.attributes
    unstated = [name for name in declared if name not in values]
    numbers = [name for name in unstated if declared[name].kind in (int, float)]
    required = [name for name in unstated if declared[name].default is EMPTY]
    if missing := [name for name in required if name not in numbers]:
        raise PluginError(
            f"the attribute {missing[0]} is not a number, so it cannot stay free; state its value"
        )
    optional = [name for name in numbers if name not in required]
    for count in range(len(optional), 0, -1):
        for chosen in itertools.combinations(optional, count):
            # A function that needs the value fails in whatever way it uses it.
            with contextlib.suppress(Exception):
                return _trace(script, inputs, values, [*required, *chosen], architectures)
    try:
        return _trace(script, inputs, values, required, architectures)
    except Exception as error:
        samples = dict.fromkeys(required, 1) | values
        if not required or _fails_as(
            error, lambda: _trace(script, inputs, samples, [], architectures)
        ):
            raise
        raise PluginError(
            f"it fails with {', '.join(required)} left free ({type(error).__name__}: {error})"
            f"{_authors_line(error)}; state the value of each attribute that is used in more than "
            "arithmetic"
        ) from error


def freeze(plugin: Plugin, architectures: Sequence[int]) -> tuple[_core.Schema, list[Case]]:
    script, cases = plugin._script, []
    declared = script.parameters.attributes
    try:
        if "aot_impl" not in script.functions:
            raise PluginError("it has no aot_impl, and its other bodies are Python at run time")
        if not plugin._cases:
            example = ", ".join(f'{name}="f16[?,?]"' for name in script.parameters.inputs)
            raise PluginError(
                "state its types and ranks, with freeze_for or --case "
                f"'{plugin.plugin_id}({example})'"
            )
        for stated in plugin._cases:
            values = {name: value for name, value in stated.items() if name in declared}
            flags = [
                name for name, each in declared.items() if each.kind is bool and name not in values
            ]
            for inputs in frozen_inputs(script.parameters.inputs, stated):
                for settings in itertools.product((False, True), repeat=len(flags)):
                    given = values | dict(zip(flags, settings, strict=True))
                    cases.append(_as_free_as_possible(script, inputs, given, architectures))
        if len({case.aliases for case in cases}) > 1:
            raise PluginError("the number of its outputs, and which are aliased, must never change")
    except Error as error:
        error.args = (f"{plugin.plugin_id} cannot be frozen: {error}",)
        raise
    schema = script.schema(cases[0].aliases)
    if script.gradient:
        schema.set_gradient(script.gradient)
    return schema, cases
