"""Serving many small requests, by running those that wait as one batch."""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from types import TracebackType
from typing import Any, Self

import numpy as np

from opweld import _core
from opweld._arrays import Array, Exchange, as_tensor
from opweld._core import BatcherStats, Error, Tensor
from opweld._engine import Engine
from opweld._pack import shape_array

Outputs = dict[str, Array]
Give = Callable[[Tensor], Array]
#: A request's outputs or its error; None if it was cancelled.
Outcome = list[Tensor] | BaseException | None


class _Future(Future[Outputs]):
    request: _core.Submitted

    def __init__(self, courier: "_Courier") -> None:
        super().__init__()
        self.courier = courier
        self.give: Give = np.asarray

    def cancel(self) -> bool:
        return self.request.cancel() and super().cancel()

    def result(self, timeout: float | None = None) -> Outputs:
        if timeout is None and id(self) in self.courier.pending:
            self.courier.run_if_alone(self)
        return super().result(timeout)


class _Courier:
    """Hands the requests that have ended to their futures, on a thread of its own."""

    def __init__(self, core: _core.Batcher) -> None:
        self._core = core
        self._callers_deliver = threading.RLock()
        self.pending: dict[int, _Future] = {}
        self._names = core.outputs
        self._thread = threading.Thread(target=self._serve, name="opweld batcher", daemon=True)
        self._thread.start()

    def run_if_alone(self, future: _Future) -> None:
        try:
            future.request.run_if_alone()
        finally:
            with self._callers_deliver:
                self._deliver(self._core.take_own(id(future)))

    def close(self) -> None:
        try:
            self._core.close()
        except KeyboardInterrupt:
            self._core.cancel_waiting()
            raise
        if threading.current_thread() is not self._thread:
            self._thread.join()
            # A caller may still be settling its own future.
            with self._callers_deliver:
                pass

    def _serve(self) -> None:
        while self._core.wait_for_ended():
            self._deliver(self._core.take_ended())

    def _deliver(self, ended: list[tuple[int, Outcome]]) -> None:
        for ticket, outcome in ended:
            self._settle(self.pending.pop(ticket), outcome)

    def _settle(self, future: _Future, outcome: Outcome) -> None:
        if isinstance(outcome, list):
            try:
                outputs = dict(zip(self._names, map(future.give, outcome), strict=True))
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(outputs)
        elif outcome is not None:
            future.set_exception(outcome)
        else:
            Future.cancel(future)
            future.set_running_or_notify_cancel()


class Batcher:
    """Joins requests along their first axis, and runs them as batches. Each request gets what
    `engine.run` would give it, up to rounding. Given several engines of one model, it spreads the
    batches over them. As a context manager, it closes at the end.

    `outputs` names the outputs that callers get. `pad` gives the value to pad an input with, so
    that requests of different lengths can be joined; a text model with a mask needs none. A batch
    has at most `max_rows`. The queue is full at `max_waiting` requests (16,384) or
    `max_waiting_bytes` of their inputs (1 GiB).
    """

    def __init__(
        self,
        engine: Engine | Sequence[Engine],
        *,
        outputs: Sequence[str] | None = None,
        pad: Mapping[str, float] | None = None,
        max_rows: int | None = None,
        max_waiting: int | None = None,
        max_waiting_bytes: int | None = None,
    ) -> None:
        engines = list(engine) if isinstance(engine, Sequence) else [engine]
        if not all(isinstance(each, Engine) for each in engines):
            raise Error(f"a batcher takes an engine or a list of them, not {engine!r}")
        options = _core.BatcherOptions()
        options.outputs = [outputs] if isinstance(outputs, str) else list(outputs or ())
        options.pad = dict(pad or {})
        options.max_rows = max_rows
        if max_waiting is not None:
            options.max_waiting = max_waiting
        if max_waiting_bytes is not None:
            options.max_waiting_bytes = max_waiting_bytes
        self._core = _core.Batcher([each._core for each in engines], options)
        self._engine = engines[0]
        self._courier = _Courier(self._core)
        weakref.finalize(self, self._courier.close)
        #: Why it runs requests one at a time; empty if it joins them.
        self.batching_obstacle: str = self._core.batching_obstacle
        #: Why it joins only requests of one shape; empty if it pads them, or there is one shape.
        self.padding_obstacle: str = self._core.padding_obstacle

    def submit(self, /, **inputs: Any) -> Future[Outputs]:
        """Copies the inputs, which are as for `engine.run`, and returns at once. In asyncio, await
        `asyncio.wrap_future` of the result.

        It raises `QueueFull` if there is no room. A bad request's error goes to its future.
        """
        future = _Future(self._courier)
        try:
            tensors, future.give = self._take(self._engine._by_port(inputs))
        except Error as error:
            return _failed(error)
        self._courier.pending[id(future)] = future
        try:
            future.request = self._core.submit(id(future), tensors)
        except Error:
            del self._courier.pending[id(future)]
            raise
        return future

    def stats(self) -> BatcherStats:
        """The counts and latencies since the batcher was made."""
        return self._core.stats()

    def close(self, cancel: bool = False) -> None:
        """Takes no more requests, and waits until every future is done. With `cancel`, those that
        have not begun to run are cancelled."""
        if cancel:
            self._core.cancel_waiting()
        self._courier.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(cancel=isinstance(error, KeyboardInterrupt))

    def _take(self, inputs: Mapping[str, Array]) -> tuple[dict[str, Tensor], Give]:
        """Tensors, and what makes an output an array like these, on their device."""
        tensors = {}
        is_numpy = True
        for name, array in inputs.items():
            try:
                if type(array) is np.ndarray:
                    tensors[name] = _core.import_array(array, False)
                elif array is None:
                    continue
                elif name in self._engine._shape_inputs:
                    tensors[name] = as_tensor(shape_array(array))
                else:
                    tensors[name] = as_tensor(array)
                    is_numpy = False
            except (Error, BufferError) as error:
                raise Error(f"{name}: {error}") from None
        if is_numpy:
            return tensors, np.asarray
        exchange = Exchange(
            inputs[name] for name in tensors if name not in self._engine._shape_inputs
        )
        gpus = [tensor.device for tensor in tensors.values() if tensor.device != "cpu"]
        return tensors, lambda output: exchange.give(
            output.to(gpus[0]) if gpus else output, "a batcher"
        )


def _failed(error: Error) -> Future[Outputs]:
    future: Future[Outputs] = Future()
    future.set_exception(error)
    return future
