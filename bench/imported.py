"""The rows of models that come in through `torch.export`, in fp16."""

import functools
from pathlib import Path
from typing import Any

import peers
import torch
from model_cases import CASES
from turns import Result, Run, checked_error, medians, replay_of

import opweld
from opweld._options import settled
from opweld.torch._program import read_program


def as_type(inputs: list[torch.Tensor], dtype: torch.dtype) -> list[torch.Tensor]:
    return [x.to(dtype) if x.is_floating_point() else x for x in inputs]


class Imported:
    def __init__(self, name: str, batch: int, has_peer: bool, keep: Path | None) -> None:
        torch.manual_seed(0)
        self.file = keep and keep / f"{name.replace('/', '-')} {batch}.engine"
        with torch.device("cuda"):
            model = CASES[name].make().eval().half()
            self.inputs = as_type(CASES[name].inputs(batch), torch.half)
        self.expected = model.float()(*as_type(self.inputs, torch.float)).cpu()
        model.half()
        torch.cuda.empty_cache()
        # The conversion is kept, so that only the tuning is repeated.
        self.program = read_program(torch.export.export(model, tuple(self.inputs)))
        self.engine()
        self.peer = peers.Compiled(model, self.inputs) if has_peer else None

    def engine(self) -> opweld.Engine:
        return opweld.Engine(self.program.open(self.program.completed(settled({}))), self.engine)

    def measure(self) -> Result:
        engine = self.engine()
        if self.file:
            engine.save(self.file)
        inputs = {spec.name: x for spec, x in zip(engine.inputs, self.inputs, strict=True)}
        runs: dict[str, Run] = {}
        runs["opweld"], result = replay_of(engine, inputs)
        errors = {"opweld": checked_error(result, self.expected, 2e-2)}
        if self.peer:
            runs["torch.compile"], _ = self.peer.captured(self.inputs)
        return {"us": medians(runs), "errors": errors}


def rows(has_peer: bool, keep: Path | None) -> dict[str, Any]:
    return {
        f"imported {name}, batch {batch}": functools.partial(Imported, name, batch, has_peer, keep)
        for name, case in CASES.items()
        for batch in (1, case.large_batch)
    }
