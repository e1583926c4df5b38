"""How a job is cut into slabs of slices and groups of views that fit in memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from marpipe.core.errors import MarpipeError
from marpipe.core.transfer import move

SMALL_BYTES = 2**27  # a job below this runs whole, since asking what is free takes longer than it does
SLAB_BYTES = 2**32  # keeps a kernel's own indices within 32 bits
GROUP_BYTES = 2**30
USABLE = 0.75  # of the free memory; the rest is for fragmentation and libraries
CGROUP_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
HOST = torch.device("cpu")


@dataclass(frozen=True)
class Plan:
    slabs: list[slice]
    groups: list[slice]
    device: torch.device
    home: torch.device  # of the result

    @contextmanager
    def adding_to(self, part: torch.Tensor) -> Iterator[torch.Tensor]:
        """Where on the device a kernel adds to this part of the result."""
        if self.home == self.device:
            yield part
        else:
            addend = torch.zeros_like(part, device=self.device)
            yield addend
            part += move(addend, self.home)


@dataclass(frozen=True)
class Cost:
    """The working memory for any number of slices, or of views."""

    count: int
    each_bytes: int
    fixed_bytes: int = 0

    def of(self, count: int) -> int:
        return self.fixed_bytes + count * self.each_bytes

    def split(self, budget_bytes: float) -> list[slice]:
        """The fewest even parts that each fit the budget."""
        parts = math.ceil(self.count / max(1, (budget_bytes - self.fixed_bytes) // max(self.each_bytes, 1)))
        return [slice(self.count * part // parts, self.count * (part + 1) // parts) for part in range(parts)]


def plan_job(device: torch.device, result: tuple[int, ...], slices: Cost, views: Cost) -> Plan:
    """Keep the result on the device if it leaves room to work, and share the rest between a slab and a group."""
    result_bytes, least = 4 * math.prod(result), slices.of(1) + views.of(1)
    if result_bytes + slices.of(slices.count) + views.of(views.count) <= SMALL_BYTES:
        return Plan([slice(0, slices.count)], [slice(0, views.count)], device, device)
    free = free_bytes(device)
    home = device if result_bytes + least <= free * USABLE * 0.8 else HOST
    if home == HOST:
        require_host_memory(result, least if device == HOST else 0)
    budget = (free - result_bytes * (home == device)) * USABLE
    if device != HOST and least > budget:
        raise MarpipeError(
            f"One slice and one view need {least / 1e9:.2f} GB, but {device} has {free / 1e9:.2f} GB free. "
            "Free some of its memory, or use the device cpu."
        )
    group_bytes = max(views.of(1), min(views.of(views.count), GROUP_BYTES, budget / 2))
    return Plan(slices.split(min(budget - group_bytes, SLAB_BYTES)), views.split(group_bytes), device, home)


def require_host_memory(result: tuple[int, ...], working_bytes: int) -> None:
    """Refuse a job whose result and working memory the host cannot hold."""
    if (needed := 4 * math.prod(result) + working_bytes) > (free := free_bytes(HOST)):
        raise MarpipeError(
            f"A result of {' x '.join(map(str, result))} values needs about {needed / 1e9:.1f} GB of memory, but "
            f"{free / 1e9:.1f} GB is free. Ask for fewer voxels (a smaller shape or a larger spacing_mm), or for "
            "fewer views or pixels."
        )


def free_bytes(device: torch.device) -> int:
    """What this process may still allocate, under the limit of a container, `ulimit` or torch where there is one."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        usage = torch.cuda.memory_stats_as_nested_dict(device)
        reserved, allocated = (usage[kind]["all"]["current"] for kind in ("reserved_bytes", "allocated_bytes"))
        return int(min(free + reserved, total * torch.cuda.get_per_process_memory_fraction(device))) - allocated
    limits = [path.read_text().strip() for path in CGROUP_LIMITS if path.exists()]
    used = psutil.Process().memory_info().rss
    in_container = [int(limit) - used for limit in limits if limit.isdecimal()]
    return max(1, min([psutil.virtual_memory().available, *in_container, *_left_under_ulimit()]))


def _left_under_ulimit() -> list[int]:
    """What `ulimit -v` and `ulimit -d` leave. They count memory that is reserved, whether it is touched or not."""
    if not psutil.LINUX:
        return []
    process = psutil.Process()
    usage = process.memory_info()
    reserved = {psutil.RLIMIT_AS: usage.vms, psutil.RLIMIT_DATA: usage.data}
    limits = {kind: process.rlimit(kind)[0] for kind in reserved}
    return [limit - reserved[kind] for kind, limit in limits.items() if limit != psutil.RLIM_INFINITY]
