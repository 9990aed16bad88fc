"""Compiling Triton kernels ahead of time, with no GPU."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from opweld import _core
from opweld._core import Argument, Dim, Scalar
from opweld.plugin._descs import TensorDesc, typical_value
from opweld.plugin._enums import PluginError
from opweld.plugin._exprs import SymIntExpr, Varying, free_numbers, to_dim
from opweld.plugin._launches import Draft, Launch, is_real, target_of

_TYPES = {
    "bool": "u1",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    **{
        f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
    },
}
_OURS = {theirs: ours for ours, theirs in _TYPES.items()} | {"i1": "bool"}
_MULTIPLE = 16


def _target(architecture: int) -> Any:
    from triton.backends.compiler import GPUTarget

    return GPUTarget("cuda", architecture, 32)


@contextmanager
def as_current_target(architecture: int) -> Iterator[None]:
    """For an `aot_impl` that calls `triton.compile` itself, which would ask the driver."""
    from triton.runtime import driver

    earlier = driver._active
    driver.set_active(SimpleNamespace(get_current_target=lambda: _target(architecture)))
    try:
        yield
    finally:
        driver.set_active(earlier)


@dataclass
class _Signature:
    """What Triton is told of a kernel's arguments, and those that are left for the launch."""

    draft: Draft
    types: dict[str, str] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    hints: dict[tuple[int], list[list[Any]]] = field(default_factory=dict)
    values: list[Any] = field(default_factory=list)

    def add(self, parameter: Any, value: Any) -> None:
        name = parameter.name
        if isinstance(value, Varying):
            value.refuse()
        if isinstance(value, SymIntExpr) and parameter.is_constexpr and value.is_constant:
            value = int(value)
        if parameter.is_constexpr and isinstance(value, SymIntExpr | Scalar):
            raise PluginError(
                f"the constexpr {name} must be a constant, but is {value!r}; a Shape has its `max`"
            )
        if parameter.is_constexpr or value is None or self._is_one(parameter, value):
            self.types[name] = "constexpr"
            self.constants[name] = value if parameter.is_constexpr or value is None else 1
            return
        self.types[name] = parameter.annotation_type or self._type_of(name, value)
        self.values.append(value)
        may_hint = not parameter.do_not_specialize and not parameter.do_not_specialize_on_alignment
        if may_hint and self._is_multiple(self.types[name], value):
            self.hints[parameter.num,] = [["tt.divisibility", _MULTIPLE]]

    @staticmethod
    def _is_one(parameter: Any, value: Any) -> bool:
        """Triton's own launcher makes that a constant too, which lets a stride vectorise."""
        is_plain = not parameter.do_not_specialize and not parameter.annotation_type
        is_number = type(value) is int or (
            isinstance(value, SymIntExpr) and value.is_constant and not value._bits
        )
        return is_plain and is_number and int(value) == 1

    @staticmethod
    def _type_of(name: str, value: Any) -> str:
        if isinstance(value, TensorDesc):
            return "*" + _TYPES[value.dtype.long_name]
        if isinstance(value, bool | np.bool_):
            return "u1"
        if is_real(value):
            return "fp32"
        try:
            dim = to_dim(value)
        except PluginError:
            raise PluginError(
                f"{name} must be a descriptor, a number or None, not {value!r}"
            ) from None
        bits = getattr(value, "_bits", None) or (
            64 if dim.min >= 2**31 or dim.max < -(2**31) else 32
        )
        return f"i{bits}"

    def _is_multiple(self, kind: str, value: Any) -> bool:
        """Whether it is one, or is made one by a guard."""
        if isinstance(value, TensorDesc):
            if isinstance(value._place, int) and self.draft.is_hinted:
                self.draft.scripted.require_aligned(value._place)
            return self.draft.is_hinted or isinstance(value._place, Dim)
        if kind[0] not in "iu" or kind[1:] == "1" or is_real(value):
            return False
        dim = to_dim(value)
        if dim.divisor % _MULTIPLE == 0:
            return True
        is_likely = (typical_value(dim, self.draft.typical) or 0) % _MULTIPLE == 0
        if self.draft.is_hinted and is_likely:
            self.draft.scripted.require(dim % Dim(_MULTIPLE) == 0)
        return self.draft.is_hinted and is_likely


class _TritonLaunch(Launch):
    takes_hints = True

    def __init__(
        self, kernel: Any, grid: Any, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> None:
        from triton.runtime import Autotuner, Heuristics, JITFunction

        self._configs: list[dict[str, Any]] = [{}]
        self._heuristics: dict[str, Callable[[dict[str, Any]], Any]] = {}
        while isinstance(kernel, Autotuner | Heuristics):
            if isinstance(kernel, Heuristics):
                self._heuristics |= kernel.values
            elif kernel.early_config_prune:
                raise PluginError(
                    "early_config_prune needs exact shapes; choose the configs in the aot_impl"
                )
            elif kernel.user_defined_pre_hook or any(config.pre_hook for config in kernel.configs):
                raise PluginError("a pre_hook is Python at run time; launch zero() instead")
            else:
                self._configs = [config.all_kwargs() for config in kernel.configs]
            kernel = kernel.fn
        if not isinstance(kernel, JITFunction):
            raise PluginError(f"{kernel!r} is not a function under @triton.jit")
        self._kernel, self._grid, self._arguments, self._keywords = (
            kernel,
            grid,
            arguments,
            keywords,
        )

    def choices(self) -> list[str]:
        """Each has only the settings in which they differ."""
        first = self._configs[0]
        names = dict.fromkeys(
            name
            for each in self._configs
            for name in each
            if any(other.get(name) != first.get(name) for other in self._configs)
        )
        return [",".join(f"{name}={each.get(name)}" for name in names) for each in self._configs]

    def _bind(self, choice: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """The kernel's arguments, and the compiler's options."""
        names = self._kernel.arg_names
        keywords = self._configs[choice] | self._keywords
        known = dict(zip(names, self._arguments, strict=False)) | keywords
        for name, heuristic in self._heuristics.items():
            known[name] = keywords[name] = heuristic(known)
        options = {name: keywords.pop(name) for name in list(keywords) if name not in names}
        try:
            bound = inspect.signature(self._kernel.fn).bind(*self._arguments, **keywords)
        except TypeError as error:
            raise PluginError(f"{self._kernel.fn.__name__}({', '.join(names)}): {error}") from None
        bound.apply_defaults()
        return dict(bound.arguments), options

    def _compile(self, signature: _Signature, options: dict[str, Any]) -> Any:
        import triton

        target = _target(signature.draft.architecture)
        known = vars(triton.compiler.make_backend(target).parse_options({}))
        if unknown := [name for name in options if name not in known]:
            raise PluginError(
                f"{unknown[0]} is neither a parameter of {self._kernel.fn.__name__} nor an "
                "option of Triton's"
            )
        source = triton.compiler.ASTSource(
            self._kernel, signature.types, signature.constants, signature.hints
        )
        with triton.knobs.compilation.scope():
            # Line numbers would put this machine's paths in a pack.
            if free_numbers.get(None) is not None:
                triton.knobs.compilation.disable_line_info = True
            compiled = triton.compile(source, target=target, options=options)
        for setting in ("launch_cooperative_grid", "profile_scratch_size", "tensordesc_meta"):
            if getattr(compiled.metadata, setting, None):
                raise PluginError(
                    f"{compiled.metadata.name} has {setting}, which opweld cannot launch"
                )
        return compiled

    def _grid_for(self, arguments: dict[str, Any], choice: int) -> Any:
        return self._grid(arguments) if callable(self._grid) else self._grid

    def add_to(self, draft: Draft, choice: int) -> None:
        arguments, options = self._bind(choice)
        signature = _Signature(draft)
        for parameter in self._kernel.params:
            signature.add(parameter, arguments[parameter.name])
        compiled = self._compile(signature, options)
        facts = compiled.metadata

        given = self._grid_for(arguments, choice)
        grid = [to_dim(each) for each in (given if isinstance(given, tuple | list) else [given])]
        if not 1 <= len(grid) <= 3:
            raise PluginError(f"a grid has 1 to 3 extents, not {len(grid)}")
        launch = _core.Launch()
        launch.grid = [grid[0] * facts.num_ctas, *grid[1:], Dim(1), Dim(1)][:3]
        launch.block = [Dim(32 * facts.num_warps), Dim(1), Dim(1)]
        launch.shared_bytes = Dim(facts.shared)
        launch.cluster = facts.num_ctas
        launch.overlaps_previous = bool(facts.launch_pdl)
        draft.fits &= facts.shared <= _core.shared_bytes_on(draft.architecture)

        architecture, kernels = _core.read_cubin(compiled.asm["cubin"])
        [kernel] = (each for each in kernels if each.symbol == facts.name)
        types = [
            _OURS[kind.lstrip("*")] + "*" * kind.startswith("*")
            for kind in signature.types.values()
            if kind != "constexpr"
        ]
        hidden: list[Any] = [None] * (len(kernel.sizes) - len(types))
        if facts.global_scratch_size:
            x, y, z = launch.grid
            hidden[:1] = [Argument.workspace(draft.reserve(x * y * z * facts.global_scratch_size))]
        sizes = kernel.sizes
        kernel.set_parameters(types + ["void*"] * len(hidden))
        if kernel.sizes != sizes or len(hidden) > 2:
            raise PluginError(
                f"this Triton gave {facts.name} parameters of {sizes} bytes, not {kernel.sizes}"
            )
        is_specific = (target_of(compiled.asm["ptx"]) or (0, False))[1]
        launch.set_binary(
            _core.Image(compiled.asm["cubin"], architecture, kernel, False, is_specific)
        )
        draft.add(launch, signature.values + hidden)


class TracedLaunch(_TritonLaunch):
    """As PyTorch records one: with a list of one grid, or of one for each config."""

    def _grid_for(self, arguments: dict[str, Any], choice: int) -> Any:
        return self._grid[choice if len(self._grid) > 1 else 0]


def launch_triton(kernel: Any, grid: Any, /, *arguments: Any, **keywords: Any) -> Launch:
    """Describes the launch `kernel[grid](*arguments, **keywords)`. Pass descriptors in place of
    tensors; integers may be symbolic.

    Each config of a `triton.autotune` becomes a tactic, and is compiled twice: once for addresses
    and integers that are multiples of 16, and once for any.
    """
    return _TritonLaunch(kernel, grid, arguments, keywords)
