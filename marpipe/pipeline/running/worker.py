"""What a Dask worker does. Tasks travel as bytes, so that the scheduler needs neither PyTorch nor the plugins."""

import functools
import io
import pickle
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from marpipe.core.errors import MarpipeError
from marpipe.core.results import RunInfo

if TYPE_CHECKING:
    from marpipe.pipeline.running.execution import Context

_one_job_at_a_time = threading.Lock()  # a job takes the whole GPU, or all cores


@dataclass(frozen=True, eq=False)
class Order:
    """What all jobs of a run share. `code` holds the hashes that the worker's own code must have."""

    run: RunInfo
    plugins: list[Path]
    code: dict[str, str | None]
    cache: tuple[Path, int] | None
    token: str


def find_device(asked: str) -> str:
    """The kind of device that a worker would use."""
    from marpipe.core.device import use_device

    with use_device(asked) as device:
        return device.type


def work(order: bytes, job: bytes) -> bytes:
    """Run one job. Returns what came of it, and a description of this worker."""
    from marpipe.core.device import use_device
    from marpipe.pipeline.record import describe_machine
    from marpipe.pipeline.running.execution import Execution
    from marpipe.pipeline.running.local import attempt

    with _one_job_at_a_time:
        shared, context = _prepared(order)
        unpacked = pickle.loads(job)
        _require_same_stages(shared, tuple(unpacked.functions.values()))
        with use_device(context.device):
            done = attempt(Execution(unpacked, context))
        if context.store:
            context.store.trim()
        return _from_the_cpu((done, describe_machine(context.device, context.environment)))


@functools.lru_cache(maxsize=1)
def _prepared(data: bytes) -> tuple[Order, "Context"]:
    from marpipe.core.device import use_device
    from marpipe.pipeline.cache.code import marpipe_hash
    from marpipe.pipeline.cache.keys import environment
    from marpipe.pipeline.cache.store import Store
    from marpipe.pipeline.plugins import load_plugins
    from marpipe.pipeline.record import RECORD
    from marpipe.pipeline.running.execution import Context

    order = pickle.loads(data)
    if not (order.run.out / RECORD).is_file():
        raise MarpipeError(f"A worker cannot see {order.run.out}. Put --out on a disk that all workers share.")
    if marpipe_hash() != order.code["marpipe"]:
        raise MarpipeError("A worker runs another marpipe than this one. Install the same, and restart the workers.")
    load_plugins(order.plugins)
    with use_device(order.run.device) as device:
        return order, Context(order.run, device, environment(device), order.cache and Store(*order.cache))


@functools.lru_cache(maxsize=1)
def _require_same_stages(order: Order, functions: tuple[Any, ...]) -> None:
    from marpipe.pipeline.cache.code import stage_hash

    for function in functions:
        # A script's stages arrive as code, and all others by name.
        expected = order.code.get(function.__name__) if function.__module__ != "__main__" else None
        if expected and stage_hash(function) != expected:
            raise MarpipeError(
                f"A worker has other code for '{function.__name__}'. Install the same, and restart the workers."
            )


def _from_the_cpu(value: Any) -> bytes:
    """Pickled with its tensors on the CPU, since the client may have no GPU."""
    import torch

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, torch.Tensor) and item.is_cuda:
                return item.detach().cpu().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            return super().reducer_override(item)

    Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()
