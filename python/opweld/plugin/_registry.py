"""The decorators, and `op`, under which the operators that they declare are found."""

import contextlib
import dataclasses
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from opweld import _core
from opweld import _tensorrt as host
from opweld._arrays import as_tensor, dtype_name, is_traced
from opweld._core import Dim, Error, Operand, Value
from opweld._core import Operator as CoreOperator
from opweld._pack import MissingOperatorError, Operator, Pack
from opweld.plugin._enums import DataType, PluginError, QuickPluginCreationRequest
from opweld.plugin._notation import ExampleInput, example_inputs
from opweld.plugin._script import Question, Script
from opweld.plugin._signatures import EMPTY, Function, check_function, read_register

F = TypeVar("F", bound=Function)
_lock = threading.RLock()


def _operand(name: str, tensor: Any) -> Operand:
    if isinstance(tensor, Value):
        return Operand(tensor.dtype, tensor.shape)
    if host.is_tensor(tensor):
        extents = [
            Dim.symbol(f"{name}[{axis}]") if n < 0 else Dim(n)
            for axis, n in enumerate(tensor.shape)
        ]
        return Operand(DataType.of(tensor.dtype).long_name, extents)
    if is_traced(tensor):
        extents = [Dim(n) if isinstance(n, int) else Dim.symbol(str(n)) for n in tensor.shape]
        return Operand(dtype_name(tensor), extents)
    array = as_tensor(tensor)
    return Operand(array.dtype, list(map(Dim, array.shape)))


class Plugin:
    """On graph values it adds a node, on arrays it runs at once, and on TensorRT's tensors it gives
    what `network.add_plugin` takes.

    `aot=True` requires the ahead-of-time body on a GPU, and `aot=False` the other. A
    QuickPluginCreationRequest may prefer one instead. By default the first is preferred.
    """

    def __init__(self, script: Script, is_lazy: bool) -> None:
        self._script = script
        self._is_lazy = is_lazy
        self._is_unpickled = False
        #: Those of the last call, and by the text of each call's attributes.
        self._aliases: tuple[int, ...] | None = None
        self._learnt: dict[str, tuple[int, ...]] = {}
        self._operators: dict[tuple[int, ...], Operator] = {}
        #: What `freeze_for` was given.
        self._cases: list[dict[str, Any]] = []
        #: What `example` and `reference` were given.
        self._examples: list[tuple[list[ExampleInput], dict[str, Any]]] = []
        self._reference: Function | None = None
        self._signature = inspect.signature(script.functions["register"])
        self.__doc__ = script.functions["register"].__doc__

    @property
    def plugin_id(self) -> str:
        return self._script.plugin_id

    def __call__(
        self, /, *arguments: Any, aot: Any = None, out: Any = None, **keywords: Any
    ) -> Any:
        try:
            attributes = self._signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise PluginError(
                f"{self.plugin_id}({', '.join(self._signature.parameters)}): {error}"
            ) from None
        tensors = [attributes.pop(name) for name in self._script.parameters.inputs]
        operator = self._declared(tensors, attributes)
        if any(map(host.is_tensor, tensors)):
            return lambda quick_plugin_creation_request=None: operator(
                *tensors,
                **attributes,
                **self._body(quick_plugin_creation_request if aot is None else aot),
            )
        return operator(*tensors, out=out, **attributes, **self._body(aot))

    def _for_layers(self, attributes: object) -> _core.Operator:
        return self._declared()._core

    def _body(self, aot: Any) -> dict[str, bool]:
        """The attribute that chooses between two bodies."""
        names = {None: "UNKNOWN", True: "STRICT_AOT", False: "STRICT_JIT"}
        request = QuickPluginCreationRequest.of(
            names[aot] if aot is None or isinstance(aot, bool) else aot
        ).name
        role = "impl" if request.endswith("JIT") else "aot_impl"
        if request.startswith("STRICT") and role not in self._script.functions:
            raise PluginError(f"{self.plugin_id}: its {role} is required, but it has none")
        return {"aot": role == "aot_impl"} if self._script.has_both() else {}

    def _declared(
        self, tensors: Any = None, attributes: Mapping[str, Any] | None = None
    ) -> Operator:
        """Only a run of the register function tells its outputs and their aliases."""
        with _lock:
            if tensors is not None:
                key = repr(attributes)
                if len(self._learnt) > 1024:
                    self._learnt.clear()
                self._aliases = self._learnt[key] = self._learnt.get(key) or self._learn(
                    tensors, attributes or {}
                )
            aliases = self._aliases = self._aliases or self._guess()
            if aliases not in self._operators:
                self._operators[aliases] = Operator(
                    self._script.operator(aliases),
                    (lambda: self._gradient()._declared()) if self._script.gradient else None,
                )
            return self._operators[aliases]

    def _gradient(self) -> "Plugin":
        found = _registered(self._script.gradient)
        if found is None:
            raise PluginError(
                f"{self.plugin_id}: its gradient, {self._script.gradient}, is not registered"
            )
        return found

    def _learn(self, tensors: Any, attributes: Mapping[str, Any]) -> tuple[int, ...]:
        try:
            inputs = list(map(_operand, self._script.parameters.inputs, tensors))
            return self._script.describe(
                Question(inputs, self._script.schema([-1]).complete(dict(attributes)))
            )[1]
        except Error as error:
            error.args = (f"{self.plugin_id}: {error}",)
            raise

    def _guess(self) -> tuple[int, ...]:
        declared = self._script.parameters
        attributes: dict[str, Any] = {}
        for name, each in declared.attributes.items():
            if each.default is not EMPTY:
                attributes[name] = each.default
            else:
                attributes[name] = [] if isinstance(each.kind, str) else each.kind(1)
        for dtype in ("float32", "float16", "int32"):
            for rank in range(9):
                # Made-up inputs may be refused in any way.
                with contextlib.suppress(Exception):
                    inputs = [Operand(dtype, [Dim(64)] * rank)] * len(declared.inputs)
                    return self._script.describe(Question(inputs, attributes))[1]
        if declared.output_count is None:
            raise PluginError(
                f"{self.plugin_id}: its outputs are not known yet; call it once first"
            )
        # Each use checks this.
        return (-1,) * declared.output_count

    def _update(self, role: str, function: Function, **settings: Any) -> None:
        """What has been built keeps the functions that it had."""
        check_function(self.plugin_id, role, function, self._script.parameters)
        with _lock:
            functions = {**self._script.functions, role: function}
            self._script = dataclasses.replace(self._script, functions=functions, **settings)
            self._operators = {}
        # If this fails, `op.namespace.name(...)` says why when it gets TensorRT's tensors.
        if not self._is_lazy and host.is_loaded():
            with contextlib.suppress(Error):
                host.add_creator(self._declared()._core)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._script, self._is_lazy, self._aliases)

    def __repr__(self) -> str:
        return f"<opweld.plugin {self.plugin_id}: {', '.join(self._script.functions)}>"


def _restore(script: Script, is_lazy: bool, aliases: tuple[int, ...] | None) -> Plugin:
    """Functions that were pickled by name have declared it already, when their module was
    imported."""
    space, _, name = script.plugin_id.partition("::")
    with _lock:
        plugins = op._namespace(space)._plugins
        known = plugins.get(name)
        if known is not None and known._script.functions == script.functions:
            plugin = known
        else:
            plugin = Plugin(script, is_lazy)
            plugin._is_unpickled = True
        # A later pickle takes the place of an earlier one, but not of what this process declared.
        if known is None or known._is_unpickled:
            plugins[name] = plugin
        plugin._aliases = plugin._aliases or aliases
    return plugin


class Namespace(Pack):
    """The operators of one namespace. It serves wherever a pack does."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._plugins: dict[str, Plugin] = {}

    @property
    def _core(self) -> _core.Pack:
        return _core.Pack(
            self._name, [plugin._declared()._core for plugin in self._plugins.values()]
        )

    def _operator(self, core: CoreOperator) -> Operator:
        return self._plugins[core.name.partition("::")[2]]._declared()

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_plugins", ()):
            return self._plugins[name]
        if name.startswith("_"):
            raise AttributeError(name)
        raise MissingOperatorError(
            f"there is no operator {self._name}::{name}; {self._name} has "
            f"{', '.join(self._plugins)}"
        )

    def __dir__(self) -> list[str]:
        return sorted(self._plugins)

    def __reduce__(self) -> tuple[Any, ...]:
        return _namespace_of, (self._name, self._plugins)

    def __repr__(self) -> str:
        return f"<opweld.plugin namespace {self._name}: {', '.join(dir(self))}>"


def _namespace_of(name: str, plugins: dict[str, Plugin]) -> Namespace:
    namespace = Namespace(name)
    namespace._plugins = plugins
    return namespace


class _Namespaces:
    def _namespace(self, name: str) -> Namespace:
        found: Namespace = vars(self).setdefault(name, Namespace(name))
        return found

    def __getattr__(self, name: str) -> Namespace:
        raise MissingOperatorError(
            f"no operator is registered in {name}; there are {', '.join(vars(self)) or 'none'}. "
            f"Import its module; for an engine that is pickled, list op.{name} under packs"
        )


#: `op.namespace.name` is the operator `namespace::name`.
op = _Namespaces()


def all_plugins() -> list[Plugin]:
    return [plugin for space in vars(op).values() for plugin in space._plugins.values()]


def _split(plugin_id: str) -> tuple[str, str]:
    if not isinstance(plugin_id, str) or plugin_id.count("::") != 1:
        raise PluginError(f"an operator's id is 'namespace::name', not {plugin_id!r}")
    space, _, name = plugin_id.partition("::")
    return space, name


def _registered(plugin_id: str) -> Plugin | None:
    space, name = _split(plugin_id)
    return op._namespace(space)._plugins.get(name) if space in vars(op) else None


def _find(plugin_id: str) -> Plugin:
    found = _registered(plugin_id)
    if found is None:
        raise PluginError(f"{plugin_id} is not registered; its register function comes first")
    return found


def _check_new(script: Script) -> None:
    """Its names, and its links to the gradients that are registered already. Which outputs are
    aliased, and sometimes how many there are, is known only at a call."""

    def schema(each: Script) -> _core.Schema:
        return each.schema([-1] * (each.parameters.output_count or 1))

    schema(script)
    scripts = {each.plugin_id: each._script for each in all_plugins()} | {script.plugin_id: script}
    for forward in scripts.values():
        pair = forward, scripts.get(forward.gradient)
        known = [each for each in pair if each and each.parameters.output_count]
        if len(known) == 2 and any(each is script for each in known):
            _core.link_gradient(*map(schema, known))


def register(
    plugin_id: str,
    lazy_register: bool = False,
    *,
    outputs: str | Sequence[str] = (),
    gradient: str | None = None,
) -> Callable[[F], F]:
    """Declares an operator by a function that describes its outputs.

    If TensorRT has been imported, its registry gets the operator too: with `lazy_register`, only at
    the first use.

    `outputs` names the outputs. `gradient` is the id of an operator whose inputs are named after
    this one's inputs and outputs, or `grad_<output>`, and whose outputs are `grad_<input>`.
    """
    space, name = _split(plugin_id)
    names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    if gradient is not None and _split(gradient)[0] != space:
        raise PluginError(f"{plugin_id}: its gradient, {gradient}, must be in its own namespace")

    def decorate(function: F) -> F:
        parameters = read_register(plugin_id, function, names)
        script = Script(
            plugin_id,
            parameters,
            {"register": function},
            output_names=names,
            gradient=gradient or "",
        )
        with _lock:
            if _registered(plugin_id):
                raise PluginError(f"{plugin_id} is registered already")
            try:
                _check_new(script)
            except Error as error:
                raise PluginError(str(error)) from None
            op._namespace(space)._plugins[name] = Plugin(script, lazy_register)
        return function

    return decorate


def _decorator(plugin_id: str, role: str, **settings: Any) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        _find(plugin_id)._update(role, function, **settings)
        return function

    return decorate


def impl(plugin_id: str, *, capturable: bool = False) -> Callable[[F], F]:
    """Decorates the Python function that computes the operator on a GPU. `capturable` promises that
    it only enqueues work on its stream, so that a CUDA graph can record it."""
    return _decorator(plugin_id, "impl", capturable=capturable)


def cpu_impl(plugin_id: str) -> Callable[[F], F]:
    """Decorates the Python function that computes the operator on the CPU."""
    return _decorator(plugin_id, "cpu_impl")


def aot_impl(plugin_id: str) -> Callable[[F], F]:
    """Decorates a function that lists the kernels to launch on a GPU. No Python runs when they
    do."""
    return _decorator(plugin_id, "aot_impl")


def autotune(plugin_id: str) -> Callable[[F], F]:
    """Decorates a function that lists the types, formats and tactics that the bodies take."""
    return _decorator(plugin_id, "autotune")


def workspace(plugin_id: str) -> Callable[[F], F]:
    """Decorates a function that describes scratch tensors. A body gets them as its parameter
    `workspace`."""
    return _decorator(plugin_id, "workspace")


def freeze_for(plugin_id: str, /, **arguments: Any) -> None:
    """Adds a call for `python -m opweld.build` to compile. Give each input as `"f16|f32[?, 1:4096,
    64]"`, and a value for each attribute that has to be fixed at build time."""
    plugin = _find(plugin_id)
    try:
        plugin._signature.bind_partial(**arguments)
    except TypeError as error:
        raise PluginError(f"{plugin_id}: {error}") from None
    plugin._cases.append(arguments)


def example(plugin_id: str, /, **arguments: Any) -> None:
    """Adds an example call for `check`. Give each input as `"f16|f32[rows, width=1:300] in 0..1"`,
    and each attribute's value. Extents with the same name are equal."""
    plugin = _find(plugin_id)
    names = plugin._script.parameters.inputs
    try:
        plugin._signature.bind(**arguments)
        attributes = {name: value for name, value in arguments.items() if name not in names}
        plugin._script.schema([-1]).complete(attributes)
        plugin._examples += [(inputs, attributes) for inputs in example_inputs(names, arguments)]
    except (TypeError, Error) as error:
        raise PluginError(f"{plugin_id}: an example: {error}") from None


def reference(plugin_id: str) -> Callable[[F], F]:
    """Decorates a PyTorch function that `check` compares the bodies with, in place of `cpu_impl`.
    It takes the inputs, then any of the attributes by name, and returns the outputs."""

    def decorate(function: F) -> F:
        _find(plugin_id)._reference = function
        return function

    return decorate


def with_gradients(plugins: Sequence[Plugin]) -> list[Plugin]:
    found = list(plugins)
    for plugin in found:
        if plugin._script.gradient and plugin._gradient() not in found:
            found.append(plugin._gradient())
    return found
