"""New examples without end, and making them while the network learns."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import torch

from marpipe.core.device import use_device
from marpipe.core.errors import MarpipeError
from marpipe.models.model import Batch
from marpipe.simulate.placement import NoBoneError
from marpipe.training.examples import Examples
from marpipe.training.pack import Entry
from marpipe.training.pool import Pool
from marpipe.training.recipe import ExampleSettings
from marpipe.training.source import Source

_BARREN_SCENES = 30  # in a row, before giving up
_ORDERS = 8  # batches asked for ahead, so that the maker stays busy while the training loop waits for the GPU


def endless_examples(
    examples: Examples, entries: Sequence[Entry], settings: ExampleSettings, rng: np.random.Generator
) -> Iterator[Batch]:
    draw = Source(entries, settings, rng)
    barren = 0
    while (barren := barren + 1) <= _BARREN_SCENES:
        with suppress(NoBoneError):
            for batch in examples(draw, settings.side_pixels, rng):
                if any(map(len, batch.values())):
                    barren = 0
                    yield batch
    raise MarpipeError("No implant could be placed in the data. Are the CTs in Hounsfield units?")


@contextmanager
def renewing(pool: Pool, batches: Iterator[Batch], per_step: float) -> Iterator[Callable[[], None]]:
    """A function to call after each step, which adds up to `per_step` examples a call on average, and never waits.

    Making examples is bound by Python and learning by the GPU, so a thread with a stream of its own gets them cheaply.
    """
    stream = torch.cuda.Stream(pool.device, priority=-1) if pool.device.type == "cuda" else None
    orders: deque[Future[Batch]] = deque()
    allowed = float(pool.added)

    def make() -> Batch:
        with use_device(pool.device), torch.cuda.stream(stream):
            batch = next(batches)
        if stream is not None:
            stream.synchronize()
        return batch

    def renew() -> None:
        nonlocal allowed
        allowed += per_step
        while orders and orders[0].done():
            batch = orders.popleft().result()
            pool.add(batch)
            for images in batch.values():
                if images.is_cuda:  # or the maker could reuse the memory before it is copied
                    images.record_stream(torch.cuda.current_stream(pool.device))
        if pool.added < allowed and len(orders) < _ORDERS:
            orders.append(maker.submit(make))

    maker = ThreadPoolExecutor(1)
    try:
        yield renew
    finally:
        maker.shutdown(cancel_futures=True)
