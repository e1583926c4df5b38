"""Running jobs on Dask distributed, which does all the scheduling, and hands a dead worker's job to another."""

import logging
import os
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import cloudpickle
import dask.config
import distributed
import torch
from dask.system import CPU_COUNT

from marpipe.core.device import use_device
from marpipe.core.errors import MarpipeError
from marpipe.core.progress import announce
from marpipe.pipeline.running.jobs import Done, Failure, Job
from marpipe.pipeline.running.worker import Order, find_device, work

CONNECT_SECONDS = 10
_STARTS = 3
_LOOPBACK = "127.0.0.1"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
_LOCAL_SETTINGS: dict[str, Any] = {
    "distributed.scheduler.worker-ttl": None,  # a compiled kernel may keep a worker from answering for minutes
    "distributed.admin.tick.limit": "24h",
    "distributed.worker.daemon": False,
    "distributed.worker.profile.enabled": False,
    "distributed.nanny.pre-spawn-environ": {},  # Dask would give each worker one thread
}


@contextmanager
def connected(scheduler: Any, workers: int | None, device: str) -> Iterator["Cluster"]:
    """A running scheduler (an address or a Dask cluster object), or else so many workers on this machine."""
    with ExitStack() as stack:
        if workers is not None:
            stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
            scheduler = stack.enter_context(_complete_cluster(workers, device))
        try:
            client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise MarpipeError(
                f"No Dask scheduler could be reached at '{scheduler}' ({error}). "
                "Give the address that `dask scheduler` printed, such as tcp://HOST:8786."
            ) from None
        yield Cluster(stack.enter_context(client))


class Cluster:
    """`machines` describes the workers that have finished a job."""

    def __init__(self, client: distributed.Client) -> None:
        self.client = client
        self.machines: list[dict[str, str]] = []

    def device_kind(self, asked: str) -> str:
        """The workers' device, which picks the pipeline's `cpu` or `cuda` values."""
        if not self.client.nthreads():
            announce("Waiting for the first worker.")
        return _result(self.client.submit(find_device, asked, pure=False))

    def run(self, jobs: list[Job], order: Order) -> Iterator[Done]:
        """What came of each job, as they finish."""
        suspects = []
        for job, done in self._run(jobs, order):
            if done:
                yield done
            else:
                suspects.append(job)
        # Dask gives up on all jobs that waited at a worker which died repeatedly. Alone, only the cause fails again.
        for job in suspects:
            ((_, done),) = self._run([job], order)
            cause = f"The case '{job.case}' killed its worker each time. It may need more memory: see the worker's log."
            yield done or Done(job.case, failure=Failure("worker", cause))

    def _run(self, jobs: list[Job], order: Order) -> Iterator[tuple[Job, Done | None]]:
        shared = cloudpickle.dumps(order)
        futures = {
            self.client.submit(work, shared, cloudpickle.dumps(job), pure=False, priority=-index): job
            for index, job in enumerate(jobs)
        }
        for future in distributed.as_completed(futures, loop=self.client.loop):
            job, done = futures.pop(future), None
            try:
                done, machine = pickle.loads(_result(future))
                self.machines += [] if machine in self.machines else [machine]
            except distributed.KilledWorker:
                pass
            future.release()
            yield job, done


def _result(future: distributed.Future) -> Any:
    try:
        return future.result()
    except distributed.CancelledError:
        raise MarpipeError("The Dask scheduler went away. Start it, and run again to finish what is left.") from None


def _complete_cluster(workers: int, device: str) -> distributed.SpecCluster:
    """On a busy machine a worker now and then fails to start, and Dask goes on without it. Then start again."""
    for _ in range(_STARTS - 1):
        cluster = _local_cluster(workers, device)
        if len(cluster.scheduler.workers) == workers:
            return cluster
        cluster.close()
    return _local_cluster(workers, device)


def _local_cluster(workers: int, device: str) -> distributed.SpecCluster:
    """On loopback, and with a certificate made for this run, since any user of the machine can reach loopback."""
    security = distributed.Security.temporary()
    common = {"host": _LOOPBACK, "protocol": "tls", "security": security, "dashboard_address": f"{_LOOPBACK}:0"}
    threads = dict.fromkeys(_THREAD_VARIABLES, str(max(1, CPU_COUNT // workers)))
    specs = {}
    for index, gpu in enumerate(worker_gpus(workers, device)):
        # Workers print lines, since their progress bars would garble each other.
        environment = threads | {"CUDA_VISIBLE_DEVICES": gpu, "TTY_COMPATIBLE": "0"}
        options = {"nthreads": 1, "memory_limit": 0, "env": environment, "silence_logs": logging.ERROR}
        specs[index] = {"cls": distributed.Nanny, "options": common | options}
    scheduler = {"cls": distributed.Scheduler, "options": common | {"port": 0, "dashboard": False}}
    return distributed.SpecCluster(specs, scheduler, security=security, silence_logs=logging.ERROR)


def worker_gpus(workers: int, device: str) -> list[str]:
    """Each local worker's CUDA_VISIBLE_DEVICES."""
    with use_device(device) as chosen:
        if chosen.type == "cpu":
            return [""] * workers
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
    if workers > count:
        raise MarpipeError(f"Each worker takes one GPU, and there are {count}. Use fewer workers, or --device cpu.")
    return visible[:workers]
