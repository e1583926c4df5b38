"""The one training loop: a budget of time or steps, spent in pieces that resume from a checkpoint."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from pydantic import BaseModel, NonNegativeFloat, PositiveFloat, PositiveInt

from marpipe.core.errors import MarpipeError
from marpipe.core.progress import announce
from marpipe.models.model import Batch, Model
from marpipe.models.weights import read_tensors, write_tensors
from marpipe.training.trainer import Trainer

_WARM_UP_STEPS = 200
_CHECKPOINT_SECONDS = 30


class Schedule(BaseModel, extra="forbid"):
    """Training ends after `minutes` or `steps`, whichever comes first. A run stops early after `piece_minutes`."""

    minutes: PositiveFloat
    steps: PositiveInt | None = None
    piece_minutes: PositiveFloat | None = None
    batch: PositiveInt = 32
    learning_rate: PositiveFloat = 0.004
    weight_decay: NonNegativeFloat = 0.03


class Position(BaseModel):
    """How much of the budget is spent."""

    steps: int = 0
    seconds: float = 0

    def share_of(self, schedule: Schedule) -> float:
        return max(self.seconds / 60 / schedule.minutes, self.steps / (schedule.steps or math.inf))


def read_position(checkpoint: Path) -> Position:
    return Position(**read_tensors(checkpoint)[1]) if checkpoint.exists() else Position()


def fit(
    model: Model,
    draw_batch: Callable[[], Batch],
    validate: Callable[[], dict[str, float]],
    schedule: Schedule,
    checkpoint: Path,
    seed: int,
    between_steps: Callable[[], None] = lambda: None,
) -> Position:
    """Train on from the checkpoint, if there is one, until the budget or this piece of it is spent."""
    trainer = Trainer(model, draw_batch, schedule.weight_decay)
    position = read_position(checkpoint)
    if position.steps:
        trainer.restore(read_tensors(checkpoint)[0])
    started = time.monotonic() - position.seconds
    piece_end = position.seconds + 60 * (schedule.piece_minutes or math.inf)
    saved = position.model_copy()
    on_gpu = trainer.device.type == "cuda"
    with _own_random_state(model):
        finished = position.share_of(schedule) >= 1
        while not finished:
            _seed(model, hash((seed, position.steps)))  # so a resumed run draws what an unbroken one would
            losses = trainer.step(schedule.learning_rate * _rate(position, schedule))
            position.steps += 1
            if trainer.settled:
                between_steps()
            if not on_gpu or position.steps % 16 == 0:  # also keeps the clock from running ahead of the GPU
                _require_finite(losses, position)
            position.seconds = time.monotonic() - started
            finished = position.share_of(schedule) >= 1 or position.seconds >= piece_end
            if finished or position.seconds - saved.seconds >= _CHECKPOINT_SECONDS:
                _require_finite(losses, position)
                write_tensors(checkpoint, trainer.state(), position)
                speed = schedule.batch * (position.steps - saved.steps) / (position.seconds - saved.seconds)
                announce(
                    f"{min(position.share_of(schedule), 1):4.0%}  step {position.steps}  {speed:.0f} images/s  "
                    f"batch: {_listed(losses)}  validation: {_listed(validate())}"
                )
                saved = position.model_copy()
    return position


@torch.no_grad()
def validation_losses(model: Model, batches: list[Batch]) -> dict[str, float]:
    """The mean of each loss, with the same random draws every time."""
    with _own_random_state(model):
        _seed(model, 0)
        losses = [model.losses(batch) for batch in batches]
    return {name: float(sum(terms[name] for terms in losses)) / len(losses) for name in losses[0]}


def _own_random_state(model: Model) -> AbstractContextManager[None]:
    device = next(model.parameters()).device
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


def _seed(model: Model, seed: int) -> None:
    """Unlike `torch.manual_seed`, this leaves the other devices alone."""
    device = next(model.parameters()).device
    (torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator).manual_seed(
        seed
    )


def _rate(position: Position, schedule: Schedule) -> float:
    """A short warm-up, then a straight line to zero, which leaves weights that need no averaging."""
    warm_up = min(_WARM_UP_STEPS, (schedule.steps or math.inf) / 10)
    return min(1, (position.steps + 1) / warm_up) * (1 - position.share_of(schedule))


def _require_finite(losses: dict[str, torch.Tensor], position: Position) -> None:
    if not all(loss.isfinite() for loss in losses.values()):
        raise MarpipeError(f"Training diverged at step {position.steps}. Lower schedule.learning_rate and start again.")


def _listed(losses: dict[str, torch.Tensor] | dict[str, float]) -> str:
    return ", ".join(f"{name} {float(value):.4f}" for name, value in losses.items())
