"""From a recipe to a weight file."""

import json
import math
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from marpipe.core.data import Volume
from marpipe.core.device import use_device
from marpipe.core.errors import MarpipeError
from marpipe.core.files import LOCK_SUFFIX, atomic_path, locked_folder, user_path
from marpipe.core.progress import announce
from marpipe.io.footprint import files_read, require_inputs_kept
from marpipe.models.conditional import ConditionalScore
from marpipe.models.ct import CtPrior, CtRefiner
from marpipe.models.model import Batch, Model
from marpipe.models.mpn import MaskPyramidNetwork
from marpipe.models.refiner import Refiner
from marpipe.models.segmenter import MetalSegmenter
from marpipe.models.shape import ShapeNetwork
from marpipe.models.unconditional import UnconditionalScore
from marpipe.models.weights import Card, place, read_tensors, read_weights, weight_file, write_weights
from marpipe.training.examples import EXAMPLES
from marpipe.training.loop import Position, fit, read_position, validation_losses
from marpipe.training.pack import Entry, prepare, read_pack
from marpipe.training.pool import Pool
from marpipe.training.recipe import ExampleSettings, Recipe, read_recipe
from marpipe.training.supply import endless_examples, renewing

MODELS = {
    model.kind: model
    for model in (
        ConditionalScore,
        UnconditionalScore,
        MaskPyramidNetwork,
        MetalSegmenter,
        ShapeNetwork,
        Refiner,
        CtPrior,
        CtRefiner,
    )
}
_FIRST_SHARE = 0.1  # of a pool that is renewed, made before the first step


def train(
    recipe: str | Path,
    *,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> Path:
    """Train a model, and return its weight file in the folder `out`. Calling again resumes from the checkpoint."""
    with use_device(device) as chosen:
        plan = read_recipe(recipe, settings, cpu=chosen.type == "cpu")
    if plan.data is None and plan.examples.phantom_share < 1:
        raise MarpipeError(
            "The recipe names no data. Give a pack or a folder of metal-free CTs with --set data=PATH, "
            "or train on phantoms alone with --set examples.phantom_share=1."
        )
    folder = user_path(out or Path("runs", f"train-{Path(recipe).stem}"))
    with use_device(chosen), torch.cuda.device(chosen if chosen.type == "cuda" else -1), ExitStack() as held:
        model, card = _starting_point(plan)
        entries = [] if plan.data is None else prepare([plan.data]) if plan.data.is_dir() else read_pack(plan.data)
        training, validation = plan.split(entries)
        if folder.is_file():
            raise MarpipeError(f"{folder} is a file. Give --out a folder.")
        held.enter_context(locked_folder(folder))
        checkpoint, weights = _claim(folder, plan, overwrite)
        spent = read_position(checkpoint)
        if spent.share_of(plan.schedule) >= 1 and _holds(weights, card.seconds + spent.seconds):
            announce(f"{weights} is finished already. To go on, raise the budget or name it as `start_from`.")
            return weights
        try:
            settings_held_out = plan.examples.model_copy(update={"phantom_share": 0})
            held_out_pool = Pool(plan.examples.validation_count, None, chosen)
            held_out_pool.fill(_examples(plan, settings_held_out, validation, chosen, (0,)), held_out_pool.capacity)
            held_out = held_out_pool.in_order(plan.schedule.batch)
            validate = partial(validation_losses, place(model, chosen), held_out)
            # Each piece of a long training gets new examples; validation keeps its own.
            examples = _examples(plan, plan.examples, training, chosen, (1, spent.steps))
            spent = _learn(model, plan, examples, validate, checkpoint, chosen)
        except torch.OutOfMemoryError:
            raise MarpipeError("The GPU's memory is full. Lower examples.count or schedule.batch.") from None
        model.calibrate(held_out)
        card.validation_losses = validate()
        _record_data(card, plan, training, validation, folder)
        card.steps, card.seconds = card.steps + spent.steps, card.seconds + spent.seconds
        card.hardware = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else f"{platform.machine()} CPU"
        write_weights(weights, model, card)
    unfinished = " Run the same command again for the next piece." if spent.share_of(plan.schedule) < 1 else ""
    announce(f"Wrote {weights}.{unfinished}")
    return weights


def _record_data(card: Card, plan: Recipe, training: list[Entry], validation: list[Entry], folder: Path) -> None:
    """The card is shared with the weights, so it gets no path and no private name. Their key stays in the folder."""
    shown = plan.shown_names(training + validation, len(card.subjects) + len(card.validation_subjects) + 1)
    card.subjects = sorted({*card.subjects, *(shown[plan.patient_of(entry)] for entry in training)})
    card.validation_subjects = sorted({shown[plan.patient_of(entry)] for entry in validation})
    card.credits = list(dict.fromkeys(card.credits + plan.credits_for(training)))
    left_out: dict[str, Any] = dict.fromkeys(("data", "start_from", "credits"), True)
    if key := {name: patient for patient, name in shown.items() if name != patient}:
        left_out |= {"validation": True, "patient_pattern": True, "examples": {"repeats"}}
        with atomic_path(folder / "names.json", overwrite=True) as scratch:
            scratch.write_text(json.dumps(key, indent=2), encoding="utf-8")
    card.recipes.append(plan.model_dump(mode="json", exclude=left_out))


def _starting_point(plan: Recipe) -> tuple[Model, Card]:
    model_type = MODELS[plan.model]
    if plan.start_from:
        return read_weights(
            model_type, weight_file(model_type, None if plan.start_from.name == "shipped" else plan.start_from)
        )
    assert plan.network
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(plan.seed)
        return model_type(plan.network), Card(model=plan.model, network=plan.network)


def _claim(folder: Path, plan: Recipe, overwrite: bool) -> tuple[Path, Path]:
    """The checkpoint and the weight file, in a folder that is new or holds the same training with any budget."""
    record, checkpoint, weights = (
        folder / name for name in ("recipe.json", "checkpoint.safetensors", f"{plan.model}.safetensors")
    )
    inputs = files_read([path for path in (plan.data, plan.start_from) if path])
    require_inputs_kept(inputs, [record, checkpoint, weights, folder / "names.json"])
    budget = {"minutes", "steps", "piece_minutes"}
    text = plan.model_dump_json(indent=2, exclude={"schedule": budget})
    resumes = record.is_file() and record.read_text(encoding="utf-8") == text
    if not (resumes or overwrite) and any(file.name != LOCK_SUFFIX for file in folder.iterdir()):
        raise MarpipeError(f"{folder} holds something other than this training. Choose another --out, or --overwrite.")
    if overwrite and checkpoint.is_file():
        checkpoint.unlink()
    with atomic_path(record, overwrite=True) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return checkpoint, weights


def _holds(weights: Path, seconds: float) -> bool:
    """A run that was killed after its last checkpoint left older weights, whose training time differs."""
    return weights.exists() and read_tensors(weights)[1]["seconds"] == seconds


def _learn(
    model: Model,
    plan: Recipe,
    examples: Iterator[Batch],
    validate: Callable[[], dict[str, float]],
    checkpoint: Path,
    device: torch.device,
) -> Position:
    count, uses, batch = plan.examples.count, plan.examples.uses, plan.schedule.batch
    pool = Pool(count, plan.examples.crop_pixels, device)
    pool.fill(examples, math.ceil(count * _FIRST_SHARE) if uses else count)
    with renewing(pool, examples, batch / (uses or math.inf)) as renew:
        spent = fit(model, partial(pool.draw, batch), validate, plan.schedule, checkpoint, plan.seed, renew)
    announce(f"Learned from {pool.added} examples.")
    return spent


def _examples(
    plan: Recipe, settings: ExampleSettings, entries: Sequence[Entry], device: torch.device, seed: tuple[int, ...]
) -> Iterator[Batch]:
    resident = []
    for entry in entries:
        data = entry.data.with_hu(entry.data.hu.to(device)) if isinstance(entry.data, Volume) else entry.data
        resident += [replace(entry, data=data)] * settings.repeats_of(entry)
    return endless_examples(EXAMPLES[plan.model], resident, settings, np.random.default_rng((plan.seed, *seed)))
