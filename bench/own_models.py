"""The rows of models that opweld reads from a folder."""

import functools
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peers
import torch
from turns import Result, Run, checked_error, medians, replay_of

import opweld

Inputs = dict[str, torch.Tensor]
Options = dict[str, Any]
TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 3e-2, "int8": 0.14, "fp8": 0.14}


def made_up(shape: tuple[int, ...], is_ragged: bool, device: str, seed: int = 0) -> Inputs:
    torch.manual_seed(seed)
    if len(shape) == 1:
        return {"pixel_values": torch.randn(*shape, 3, 224, 224).to(device)}
    ids = torch.randint(30000, shape)
    lengths = torch.randint(16 if is_ragged else shape[1], shape[1] + 1, (shape[0], 1))
    mask = (torch.arange(shape[1]) < lengths).long()
    inputs = {"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": mask}
    return {name: x.to(device) for name, x in inputs.items()}


def tuned_at(shape: tuple[int, ...]) -> Options:
    if len(shape) == 1:
        return {"shapes": {"pixel_values": [(n, 3, 224, 224) for n in (1, *shape, 64)]}}
    return {"shapes": {"input_ids": ((1, 1), shape, (64, 512) if shape[1] <= 512 else shape)}}


@dataclass(frozen=True)
class Row:
    model: str
    shape: tuple[int, ...]
    precision: str = "fp16"
    is_ragged: bool = False
    #: More engines to time, with what differs in their options.
    others: dict[str, Options] = field(default_factory=dict)

    def name(self) -> str:
        traits = ["ragged"] * self.is_ragged + [self.precision] * (self.precision != "fp16")
        return " ".join([self.model, "x".join(map(str, self.shape)), *traits])


class Folder:
    """A row's model, its inputs and the right result."""

    def __init__(self, row: Row, device: str) -> None:
        self.row, self.device = row, device
        self.scratch = tempfile.TemporaryDirectory()
        self.path = Path(self.scratch.name, "model")
        model = peers.save_model(row.model, self.path)
        self.config = model.config
        self.inputs = made_up(row.shape, row.is_ragged, device)
        self.seen = self.inputs["attention_mask"].bool() if row.is_ragged else ...
        self.expected = model.to(device)(**self.inputs)[0][self.seen].cpu()

    def engine(self, changes: Options) -> opweld.Engine:
        options = {"precision": self.row.precision, **tuned_at(self.row.shape), **changes}
        if options["precision"] not in TYPES:
            options["calibration"] = made_up(self.row.shape, False, "cpu", seed=1)
        return opweld.open_engine(
            self.path, device=self.device, skip_padding=self.row.is_ragged, **options
        )

    def error(self, found: Any, precision: str) -> float:
        return checked_error(
            torch.as_tensor(found)[self.seen], self.expected, TOLERANCES[precision]
        )


class OnGpu(Folder):
    def __init__(self, row: Row, has_peer: bool) -> None:
        super().__init__(row, "cuda")
        self.changes = {"opweld": {}} | row.others
        torch.cuda.empty_cache()
        for changes in self.changes.values():
            self.engine(changes)
        # The peer gets images in its best layout and type, and a mask only if there is padding.
        dtype = TYPES[row.precision]
        self.given = list(self.inputs.values())[: 3 if row.is_ragged else 2]
        if "pixel_values" in self.inputs:
            self.given = [self.given[0].to(dtype, memory_format=torch.channels_last)]
        self.peer = None
        if has_peer:
            self.peer = peers.Compiled(peers.plain(self.config, self.path, dtype), self.given)

    def measure(self) -> Result:
        runs: dict[str, Run] = {}
        if self.peer:
            runs["torch.compile"], result = self.peer.captured(self.given)
            runs["torch.compile"]()
            self.error(result, self.row.precision)
        errors = {}
        for name, changes in self.changes.items():
            runs[name], result = replay_of(self.engine(changes), self.inputs)
            errors[name] = self.error(result, changes.get("precision", self.row.precision))
        return {"us": medians(runs), "errors": errors}


class OnCpu(Folder):
    def __init__(self, row: Row) -> None:
        super().__init__(row, "cpu")

    def measure(self) -> Result:
        import onnxruntime

        arrays = {name: x.numpy() for name, x in self.inputs.items()}
        engine = self.engine({})
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["OPWELD_THREADS"])
        path = opweld.export_onnx(self.path, self.path / "model.onnx")[0]
        session = onnxruntime.InferenceSession(path, options)
        self.error(session.run(None, arrays)[0], "fp32")
        error = self.error(engine.run(**arrays)[engine.outputs[0].name], "fp32")
        runs = {
            "opweld": lambda: engine.run(**arrays),
            "ONNX Runtime": lambda: session.run(None, arrays),
        }
        # Each side's idle threads spin for a while.
        return {"us": medians(runs, pause=0.2), "errors": {"opweld": error}}


DEFAULT: dict[str, Options] = {"default ranges": {"shapes": {}}}
EIGHT_BITS: dict[str, Options] = {name: {"precision": name} for name in ("fp8", "int8")}
ON_GPU = [
    Row("ResNet-50", (64,), others=EIGHT_BITS),
    Row("ResNet-50", (1,)),
    Row("BERT-large", (8, 512), "bf16"),
    Row("BERT-large", (1, 16)),
    *(Row("ViT-base", (batch,)) for batch in (1, 64)),
    Row("BERT-base", (64, 128), others=DEFAULT | {"fp8": EIGHT_BITS["fp8"]}),
    *(Row("BERT-base", shape, others=DEFAULT) for shape in [(1, 128), (3, 77), (17, 300)]),
    Row("BERT-base", (64, 128), is_ragged=True),
    Row("BERT-base", (16, 128), "fp32"),
    Row("BERT-long", (1, 8192)),
    *(
        Row("MiniLM-L6", shape, others=DEFAULT)
        for shape in [(1, 128), (16, 128), (64, 128), (3, 77), (17, 300)]
    ),
    Row("BERT-mini", (32, 64)),
    Row("TinyBERT", (16, 128)),
]
ON_CPU = [
    *(Row("MiniLM-L6", (batch, 128), "fp32") for batch in (1, 8)),
    *(Row("ResNet-50", (batch,), "fp32") for batch in (1, 8)),
]


def gpu_rows(has_peer: bool) -> dict[str, Any]:
    return {row.name(): functools.partial(OnGpu, row, has_peer) for row in ON_GPU}


def cpu_rows() -> dict[str, Any]:
    return {f"{row.name()} on the CPU": functools.partial(OnCpu, row) for row in ON_CPU}
