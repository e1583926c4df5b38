import pytest
import torch

import marpipe as mp
from marpipe.core.device import compute_device
from marpipe.models.segmenter import MetalSegmenter
from marpipe.models.unet import NetworkSize
from marpipe.models.weights import place
from marpipe.training.loop import Schedule, fit, validation_losses


def new_model():
    torch.manual_seed(0)
    return place(MetalSegmenter(NetworkSize(widths=(8, 8), blocks=(1, 1))), compute_device())


def bright_spots():
    mask = torch.rand(2, 16, 16, device=compute_device()) > 0.9
    return {"measured": 1.0 + mask, "mask": mask}


def run(model, checkpoint, draw=bright_spots, **schedule):
    return fit(model, draw, dict, Schedule(**{"minutes": 1e6} | schedule), checkpoint, seed=0)


def test_the_loop_learns(tmp_path):
    model, held_out = new_model(), [bright_spots()]
    assert validation_losses(model, held_out)["cross_entropy"] == pytest.approx(0.693, abs=1e-3)
    assert run(model, tmp_path / "c", steps=60, learning_rate=0.02).steps == 60
    assert validation_losses(model, held_out)["cross_entropy"] < 0.05


def test_pieces_give_the_weights_of_an_unbroken_run(tmp_path):
    whole = new_model()
    run(whole, tmp_path / "whole", steps=4)
    for piece in range(1, 5):
        resumed = new_model()
        assert run(resumed, tmp_path / "pieces", steps=4, piece_minutes=1e-9).steps == piece
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())


def test_the_time_budget_ends_training(tmp_path):
    assert run(new_model(), tmp_path / "c", minutes=1e-9).steps == 1


def test_divergence_is_an_error_and_is_not_saved(tmp_path):
    def poisoned():
        return bright_spots() | {"measured": torch.full((2, 16, 16), torch.nan, device=compute_device())}

    with pytest.raises(mp.MarpipeError, match="diverged"):
        run(new_model(), tmp_path / "c", poisoned, steps=2)
    assert not (tmp_path / "c").exists()
