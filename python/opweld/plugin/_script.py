"""Running an operator's functions, to answer the C++ side with data."""

import dataclasses
import functools
import inspect
import itertools
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opweld import _core, _tensorrt
from opweld._core import Operand, Resolved, ScriptedTactic
from opweld.plugin._autotune import tactics_by_formats
from opweld.plugin._descs import SizeTensorDesc, TensorDesc, rules
from opweld.plugin._enums import PluginError, TensorFormat, make_enums_comparable
from opweld.plugin._launches import Draft, launches_in
from opweld.plugin._signatures import EMPTY, Function, Parameters
from opweld.plugin._tensor import Tensor

_MOST_CHOICES = 256


@dataclass(frozen=True)
class Question:
    inputs: Sequence[Operand]
    #: As the author's functions take them, but for arrays, which are lists.
    attributes: Mapping[str, Any]
    typical: Mapping[str, int] = field(default_factory=dict)
    #: 0 for the CPU.
    architecture: int = 0

    @classmethod
    def of(cls, request: _core.Request) -> "Question":
        return cls(request.inputs, request.attributes, request.typical, request.architecture)


def _described(
    operand: Operand, position: int, layout: str, question: Question, size: _core.Size | None = None
) -> TensorDesc:
    desc = TensorDesc(operand.shape) if size is None else SizeTensorDesc._of(size)
    desc.dtype, desc.format, desc.scale = operand.dtype, layout, operand.scale
    return desc._settle(position, question.typical)


@functools.cache
def _names_of(function: Function) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


@dataclass(frozen=True)
class Script:
    """An operator's functions, as they stood at one time."""

    plugin_id: str
    parameters: Parameters
    #: By the name of their decorators.
    functions: Mapping[str, Function]
    capturable: bool = False
    #: Text that changes whenever the functions' results would. Without it, no engine is cached.
    code: str = ""
    #: Empty for `output0` and so on.
    output_names: tuple[str, ...] = ()
    #: The id of the operator that gives its gradients, if any.
    gradient: str = ""

    def _call(self, role: str, tensors: Sequence[Any], question: Question, **more: Any) -> Any:
        declared = self.parameters.attributes
        known = more | dict(zip(self.parameters.inputs, tensors, strict=False))
        known |= {
            name: each.for_author(question.attributes[name]) for name, each in declared.items()
        }
        for module in _tensorrt.modules():
            make_enums_comparable(module)
        function = self.functions[role]
        try:
            return function(**{name: known[name] for name in _names_of(function)})
        except BaseException as error:
            # A body's locals point into memory that is about to be freed, and debuggers print them.
            cause: BaseException | None = error
            while cause is not None and role in ("impl", "cpu_impl"):
                traceback.clear_frames(cause.__traceback__)
                cause = cause.__context__
            raise

    def describe(self, question: Question) -> tuple[Resolved, tuple[int, ...]]:
        """The outputs, and for each the input that it overwrites, or -1."""
        inputs = [_described(each, i, "LINEAR", question) for i, each in enumerate(question.inputs)]
        token = rules.set([])
        try:
            result = self._call("register", inputs, question)
            stated = rules.get()
        finally:
            rules.reset(token)
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        count = self.parameters.output_count
        if len(outputs) != (count or max(len(outputs), 1)) or not all(
            isinstance(each, TensorDesc) for each in outputs
        ):
            raise PluginError(
                f"its register function must return {count or 'some'} TensorDesc, not {result!r}"
            )

        sizes, aliases = [], []
        for index, output in enumerate(outputs):
            if output._place is not None:
                raise PluginError(
                    f"output {index} is an input itself; return its like() or aliased()"
                )
            source = output.get_aliased()
            if source is not None and not any(source is each for each in inputs):
                raise PluginError(f"output {index} is aliased to something that is not an input")
            aliases.append(-1 if source is None else source._place)
            if isinstance(output, SizeTensorDesc):
                output._index = index
                sizes.append(
                    _core.Size(
                        output._symbol, output.upper_bound._known(), output.opt._known(), index
                    )
                )
        resolved = Resolved([each._operand() for each in outputs], stated, sizes)
        if any(
            "#" in repr(resolved.upper_bound(dim)) and extent.is_size_tensor
            for output, operand in zip(outputs, resolved.outputs, strict=True)
            for extent, dim in zip(output.shape_expr, operand.shape, strict=True)
        ):
            raise PluginError("an extent comes from a size tensor that is not among the outputs")
        return resolved, tuple(aliases)

    def schema(self, aliases: Sequence[int]) -> _core.Schema:
        doc = inspect.getdoc(self.functions["register"]) or ""
        schema = _core.Schema(self.plugin_id, doc, list(self.parameters.inputs))
        for name, each in self.parameters.attributes.items():
            is_required, element = (
                each.default is EMPTY,
                each.kind if isinstance(each.kind, str) else "",
            )
            blank = [] if isinstance(each.kind, str) else each.kind()
            if (
                not is_required
                and not element
                and type(each.default) not in (each.kind, int if each.kind is float else each.kind)
            ):
                raise PluginError(
                    f"{self.plugin_id}: the default of {name} must be {each.annotation()}, not "
                    f"{each.default!r}"
                )
            value = blank
            if not is_required:
                value = each.default if element else type(blank)(each.default)
            schema.add_attribute(name, value, element, is_required)
        if self.has_both():
            schema.add_attribute("aot", True, "", False)
        for index, alias in enumerate(aliases):
            name = self.output_names[index] if self.output_names else f"output{index}"
            schema.add_output(name, self.parameters.inputs[alias] if alias >= 0 else "")
        for role in ("aot_impl", "impl"):
            if role in self.functions:
                schema.add_tactic(role, "cuda")
        # As in TensorRT, a body that lists no types may be written for those of the graph alone.
        schema.keeps_types = "autotune" not in self.functions
        schema.validate()
        return schema

    def has_both(self) -> bool:
        return "impl" in self.functions and "aot_impl" in self.functions

    def operator(
        self, aliases: tuple[int, ...], schema: _core.Schema | None = None
    ) -> _core.Operator:
        """`schema` is its own, with additions."""

        def signature(request: _core.Request) -> Resolved:
            resolved, found = self.describe(Question.of(request))
            if found != aliases:
                raise PluginError(
                    "its outputs, and which are aliased, may depend only on attributes; "
                    "to use it outside a call, call it once first with the same ones"
                )
            return resolved

        schema = schema or self.schema(aliases)
        schema.reads_extents = True
        return _core.scripted_operator(
            schema,
            signature,
            lambda request, outputs: self.scripted_tactics(Question.of(request), outputs),
            self.code,
        )

    def scripted_tactics(
        self, question: Question, outputs: Sequence[Operand]
    ) -> list[ScriptedTactic]:
        """`outputs` are at their upper bounds."""
        role = self._role(question)
        scripted_tactics: list[ScriptedTactic] = []
        for layouts, tactic in self._offered(question, outputs, role):
            setting = _Setting(self, question, outputs, layouts, tactic)
            scripted_tactics += (
                setting.launch_lists() if role == "aot_impl" else [setting.callback(role)]
            )
        return scripted_tactics

    def _role(self, question: Question) -> str:
        roles = ["aot_impl", "impl"] if question.attributes.get("aot", True) else ["impl"]
        for role in roles if question.architecture else ["cpu_impl"]:
            if role in self.functions:
                return role
        raise PluginError(
            "it has no impl or aot_impl, to run on a GPU"
            if question.architecture
            else "it has no cpu_impl, to run on the CPU"
        )

    def _offered(
        self, question: Question, outputs: Sequence[Operand], role: str
    ) -> Iterator[tuple[tuple[str, ...], int]]:
        """The layouts and tactics for these types. A CPU body has linear tensors, and one
        tactic."""
        operands = [*question.inputs, *outputs]
        linear = ("LINEAR",) * len(operands)
        if "autotune" not in self.functions:
            yield linear, 0
            return
        setting = _Setting(self, question, outputs, linear, 0)
        offered = tactics_by_formats(setting.call("autotune"), len(operands))
        given = tuple(each.dtype for each in operands)
        offered = offered or {(given, linear): [0]}
        matching = {
            layouts: tactics for (types, layouts), tactics in offered.items() if types == given
        }
        if not matching:
            accepted = " or ".join(dict.fromkeys(f"({', '.join(types)})" for types, _ in offered))
            raise PluginError(
                f"its inputs and outputs must be {accepted}, but are ({', '.join(given)})"
            )
        if role == "cpu_impl":
            matching = {linear: next(iter(matching.values()))[:1]}
        aliases = list(enumerate(setting.aliases, len(question.inputs)))
        for layouts, tactics in matching.items():
            is_possible = all(alias < 0 or layouts[alias] == layouts[i] for i, alias in aliases)
            if is_possible and all(map(Operand.has_rank_for, operands, layouts)):
                counts = "tactic" in _names_of(self.functions[role])
                yield from ((layouts, tactic) for tactic in (tactics if counts else tactics[:1]))


class _Setting:
    """One combination of layouts, with one of the author's tactics."""

    def __init__(
        self,
        script: Script,
        question: Question,
        outputs: Sequence[Operand],
        layouts: Sequence[str],
        tactic: int,
    ) -> None:
        self._script, self._question, self._layouts, self._tactic = (
            script,
            question,
            layouts,
            tactic,
        )
        self._resolved, self.aliases = script.describe(question)
        sizes = {len(question.inputs) + size.output: size for size in self._resolved.sizes}
        operands = enumerate(zip([*question.inputs, *outputs], layouts, strict=True))
        self._descs = [
            _described(operand, i, layout, question, sizes.get(i))
            for i, (operand, layout) in operands
        ]
        self._inputs, self._outputs = (
            self._descs[: len(question.inputs)],
            tuple(self._descs[len(question.inputs) :]),
        )
        for output, alias in zip(self._outputs, self.aliases, strict=True):
            output._aliased = self._inputs[alias] if alias >= 0 else None

    def call(self, role: str, **more: Any) -> Any:
        return self._script._call(
            role, self._inputs, self._question, outputs=self._outputs, tactic=self._tactic, **more
        )

    def _start(
        self, role: str, is_hinted: bool = False, *labels: str
    ) -> tuple[Draft, list[TensorDesc], bool]:
        """A draft that has its workspace, the tensors in that, and whether they are a tuple."""
        draft = Draft(self._question.architecture, self._question.typical, is_hinted)
        is_linear = set(self._layouts) == {"LINEAR"}
        parts = [
            role,
            str(self._tactic or ""),
            "" if is_linear else f"[{','.join(self._layouts)}]",
            *labels,
        ]
        draft.scripted.name = " ".join(filter(None, parts))
        draft.scripted.layouts = ",".join(self._layouts)
        if "workspace" not in _names_of(self._script.functions[role]) or "workspace" in (
            *self._script.parameters.inputs,
            *self._script.parameters.attributes,
        ):
            return draft, [], True
        if "workspace" not in self._script.functions:
            raise PluginError(f"its {role} takes a workspace, so it needs a workspace function")
        wanted = self.call("workspace")
        descs = list(wanted) if isinstance(wanted, tuple | list) else [wanted]
        if not all(isinstance(each, TensorDesc) for each in descs):
            raise PluginError(
                "its workspace function must return a TensorDesc, or a tuple of them, not "
                f"{wanted!r}"
            )
        scratch = [TensorDesc(each.shape_expr, each.dtype) for each in descs]
        for each in scratch:
            each._settle(
                draft.reserve(each._operand().stored_bytes("LINEAR")), self._question.typical
            )
        return draft, scratch, not isinstance(wanted, TensorDesc)

    def launch_lists(self) -> list[ScriptedTactic]:
        _, scratch, is_tuple = self._start("aot_impl")
        result = self.call("aot_impl", workspace=tuple(scratch) if is_tuple else scratch[0])
        launches = launches_in(result, self._inputs, self._outputs)
        choices = list(
            itertools.islice(
                itertools.product(*(enumerate(each.choices()) for each in launches)),
                _MOST_CHOICES + 1,
            )
        )
        if len(choices) > _MOST_CHOICES:
            raise PluginError(f"its kernels' configs make over {_MOST_CHOICES} combinations")
        drafts = []
        for is_hinted in (True, False) if any(each.takes_hints for each in launches) else (False,):
            for chosen in choices:
                draft = self._start(
                    "aot_impl", is_hinted, *(label for _, label in chosen), "aligned" * is_hinted
                )[0]
                for launch, (choice, _) in zip(launches, chosen, strict=True):
                    launch.add_to(draft, choice)
                drafts.append(draft)
        # If none fits, the launch says by how much.
        return [draft.scripted for draft in drafts if draft.fits] or [drafts[-1].scripted]

    def callback(self, role: str) -> ScriptedTactic:
        draft, scratch, is_tuple = self._start(role)
        count = len(self._inputs)
        varies = [False] * count + [
            any(repr(self._resolved.upper_bound(dim)) != repr(dim) for dim in output.shape)
            for output in self._resolved.outputs
        ]

        def run(
            views: Sequence[Any], workspace: _core.Pointer, numbers: Sequence[int], stream: int
        ) -> None:
            tensors = [
                Tensor(memory, shape, strides, desc.format, desc.scale, flag, stream)
                for (memory, shape, strides), desc, flag in zip(
                    views, self._descs, varies, strict=True
                )
            ]
            outputs = tuple(
                each if alias < 0 else dataclasses.replace(each, _aliased=tensors[alias])
                for each, alias in zip(tensors[count:], self.aliases, strict=True)
            )
            values = iter(numbers[1:])
            spare = []
            for desc in scratch:
                start = (workspace + next(values)).reinterpret(desc.dtype.long_name)
                memory = start.view(list(itertools.islice(values, desc.ndim)))
                spare.append(
                    Tensor(
                        memory, memory.shape, memory.strides, TensorFormat.LINEAR, _stream=stream
                    )
                )
            more = {
                "stream": stream,
                "tactic": self._tactic,
                "workspace": tuple(spare) if is_tuple else spare[0],
            }
            self._script._call(role, tensors, self._question, outputs=outputs, **more)

        numbers: list[Any] = [
            each for desc in scratch for each in (desc._place, *desc._operand().shape)
        ]
        draft.scripted.set_callback(run, numbers, self._script.capturable and role == "impl")
        return draft.scripted
