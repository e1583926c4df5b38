"""Weight files: half-precision safetensors that hold their own description. Nothing is ever unpickled."""

import functools
import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any, cast

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from marpipe.core.errors import MarpipeError
from marpipe.core.files import atomic_path
from marpipe.models.model import Model
from marpipe.models.unet import NetworkSize

FORMAT = 1
SHIPPED = Path(__file__).parents[1] / "weights"


class Card(BaseModel):
    """What a weight file says of itself. Subjects, credits and recipes include those of the weights it grew from."""

    format: int = FORMAT
    model: str
    network: NetworkSize
    subjects: list[str] = []
    validation_subjects: list[str] = []
    credits: list[str] = []
    recipes: list[dict[str, Any]] = []
    steps: int = 0
    seconds: float = 0
    hardware: str = ""
    validation_losses: dict[str, float] = {}


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], header: BaseModel) -> None:
    flat = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_path(path, overwrite=True) as scratch:
        scratch.write_bytes(save(flat, {"marpipe": header.model_dump_json()}))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["marpipe"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except FileNotFoundError:
        raise MarpipeError(
            f"There is no weight file {path}. Check the path, or make one with `marpipe train`."
        ) from None
    except (SafetensorError, OSError, KeyError, ValueError):
        raise MarpipeError(f"{path} is damaged, or is no .safetensors file that `marpipe train` wrote.") from None
    return tensors, header


def write_weights(path: Path, model: Model, card: Card) -> None:
    write_tensors(path, {name: tensor.half() for name, tensor in model.state_dict().items()}, card)


def read_weights[M: Model](model_type: type[M], path: Path) -> tuple[M, Card]:
    """A trained model of the given type, on the CPU, and its card."""
    tensors, header = read_tensors(path)
    damaged = MarpipeError(
        f"{path} does not hold the weights that it describes. Use a file that `marpipe train` wrote."
    )
    try:
        card = Card.model_validate(header)
    except ValidationError:
        raise damaged from None
    if card.format > FORMAT:
        raise MarpipeError(f"{path} has weight format {card.format}, and this marpipe reads {FORMAT}. Upgrade marpipe.")
    if card.model != model_type.kind:
        raise MarpipeError(
            f"{path} holds the model '{card.model}', but '{model_type.kind}' is needed here. "
            f"Name a file trained with `model: {model_type.kind}`, or leave `weights` out for the shipped one."
        )
    if not card.steps:
        raise MarpipeError(f"{path} holds an untrained network. Train it with `marpipe train`.")
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):  # leaves the user's random state alone
        model = model_type(card.network)
    try:
        model.load_state_dict({name: tensor.float() for name, tensor in tensors.items()}, assign=True)
    except RuntimeError:
        raise damaged from None
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise damaged
    return model, card


def weight_file(model_type: type[Model], path: Path | None = None) -> Path:
    return path or SHIPPED / f"{model_type.kind}.safetensors"


def file_in(folder: Path | None, model_type: type[Model]) -> Path | None:
    """The model's file, if the folder holds one under the name that `marpipe train` gives it."""
    return folder and next(folder.glob(weight_file(model_type).name), None)


def require_any_of(folder: Path | None, *model_types: type[Model]) -> None:
    if folder and not any(file_in(folder, model_type) for model_type in model_types):
        names = ", ".join(weight_file(model_type).name for model_type in model_types)
        raise MarpipeError(f"{folder} is no folder with one of {names}. Name the folder that training wrote.")


def trained[M: Model](model_type: type[M], path: Path | None, device: torch.device) -> M:
    """The model from a file, or the shipped one, ready to run. It stays loaded until its file changes."""
    file = weight_file(model_type, path).resolve()
    return cast(M, _loaded(cast(Hashable, model_type), file, file.exists() and file.stat().st_mtime_ns, device))


@functools.lru_cache(maxsize=8)
def _loaded(model_type: type[Model], path: Path, _modified: int, device: torch.device) -> Model:
    return place(read_weights(model_type, path)[0], device).requires_grad_(False)


def place[M: Model](model: M, device: torch.device) -> M:
    """Move a model to a device, in the layout that its convolutions are fastest in."""
    return model.to(device, memory_format=model.unet.memory_format)  # type: ignore[call-overload]
