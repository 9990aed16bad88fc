"""`opweld check`, for operators that Python declared."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from typing import Any, NoReturn

from opweld import _core
from opweld._core import Error
from opweld._pack import AnyPack, as_pack
from opweld.plugin._enums import PluginError
from opweld.plugin._registry import Namespace, Plugin
from opweld.plugin._script import Question, Script
from opweld.plugin._signatures import Function


@dataclasses.dataclass(frozen=True, repr=False)
class CheckReport:
    """The result of `check`. It is true if no row failed, and prints as the command's table."""

    #: As `opweld check --json` prints it, with the keys `ok`, `rows` and `not_run`.
    json: dict[str, Any]
    text: str

    def __bool__(self) -> bool:
        return bool(self.json["ok"])

    def __repr__(self) -> str:
        return self.text


def _no_reference(outputs: object) -> NoReturn:
    raise PluginError("there is none; give the operator a cpu_impl, or a reference function")


def _reference_body(plugin: Plugin) -> Function:
    if plugin._reference is None:
        return plugin._script.functions.get("cpu_impl", _no_reference)
    from opweld.plugin._reference import as_body

    return as_body(plugin._reference, plugin._script.parameters)


def _aliases(plugin: Plugin) -> tuple[int, ...]:
    script = plugin._script
    for inputs, attributes in plugin._examples:
        question = Question([each[0] for each in inputs], script.schema([-1]).complete(attributes))
        # The check reports an example that is refused.
        with contextlib.suppress(Error):
            return script.describe(question)[1]
    return tuple(plugin._declared()._core.aliases)


def _operator(plugin: Plugin, script: Script, bodies: Sequence[dict[str, bool]]) -> _core.Operator:
    """With the plugin's examples, once for each of the attributes that choose a body."""
    aliases = _aliases(plugin)
    schema = script.schema(aliases)
    if "cpu_impl" in script.functions:
        schema.add_tactic("cpu_impl", "cpu")
    for body in bodies:
        for inputs, attributes in plugin._examples:
            schema.add_example(inputs, attributes | body)
    return script.operator(aliases, schema)


def check_plugins(
    plugins: Sequence[Plugin],
    pack: AnyPack | None,
    *,
    device: str,
    seed: int,
    only: str,
    command: str,
) -> CheckReport:
    """`command` is the one that replays a failure; empty for a call of `check`."""
    references = []
    for plugin in plugins:
        script = plugin._script
        bodies = [{"aot": True}, {"aot": False}] if script.has_both() and pack is None else [{}]
        functions = {**script.functions, "cpu_impl": _reference_body(plugin)}
        references.append(
            _operator(plugin, dataclasses.replace(script, functions=functions), bodies)
        )
        if script.gradient:
            plugin._declared()._gradient()
    if pack is None:
        spaces = dict.fromkeys(plugin.plugin_id.partition("::")[0] for plugin in plugins)
        operators = [_operator(plugin, plugin._script, []) for plugin in plugins]
        checked = _core.Pack(", ".join(spaces), operators)
    else:
        checked = as_pack(pack)._core
        ids = [plugin.plugin_id for plugin in plugins]
        if not any(op.name in ids for op in checked.operators):
            raise Error(f"{pack} has none of the operators {', '.join(ids)}")
    found, text = _core.check(checked, references, device, seed, only, command)
    return CheckReport(json.loads(found), text)


def check(
    operators: Namespace | Plugin,
    *,
    pack: AnyPack | None = None,
    device: str = "auto",
    seed: int = 0,
    only: str = "",
) -> CheckReport:
    """Runs each tactic of `op.namespace`, or of one operator, on its examples, and compares it with
    its reference, as `opweld check` does.

    With `pack`, it runs the operators of these names in that frozen pack instead.
    """
    if not isinstance(operators, Namespace | Plugin):
        raise PluginError(f"check takes op.namespace or op.namespace.name, not {operators!r}")
    if isinstance(operators, Plugin):
        plugins, only = [operators], only or f"{operators.plugin_id}/"
    else:
        plugins = list(operators._plugins.values())
    return check_plugins(plugins, pack, device=device, seed=seed, only=only, command="")
