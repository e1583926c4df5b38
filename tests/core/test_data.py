import numpy as np
import pytest
import torch

from marpipe import Geometry, MarpipeError, Projections, Trace, Volume, use_device
from marpipe.core.data import require_same_geometry
from marpipe.core.device import compute_device
from marpipe.pipeline.annotations import field_types

GEOMETRY = Geometry.circular(
    views=2, source_to_isocenter_mm=600, source_to_detector_mm=1200, rows=3, columns=4, pixel_mm=1
)
VALUES = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize("array", [VALUES.astype(">u2"), VALUES[::-1], np.asfortranarray(VALUES), torch.ones(2, 3, 4)])
def test_any_array_becomes_float32_with_its_values(array):
    volume = Volume(array, 1)
    assert volume.hu.dtype == torch.float32
    np.testing.assert_array_equal(volume.numpy(), array)


def test_new_values_keep_their_place_and_units():
    volume = Volume(VALUES, (3, 2, 1), center_mm=(5, 0, 0), real_z_mm=(0, 1))
    assert (volume.with_hu(-VALUES).grid, volume.with_hu(-VALUES).real_z_mm) == (volume.grid, (0, 1))
    scan = Projections(VALUES, GEOMETRY, water_per_mm=0.03, notes=["first"]).with_values(-VALUES, "second")
    assert (scan.water_per_mm, scan.notes) == (0.03, ("first", "second"))


def test_a_trace_takes_any_two_valued_mask():
    np.testing.assert_array_equal(Trace((VALUES > 9).astype(np.uint8) * 255, GEOMETRY).numpy(), VALUES > 9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Volume(np.where(VALUES < 2, np.nan, VALUES), 1), "2 NaN"),
        (lambda: Volume(VALUES[0], 1), "three axes"),
        (lambda: Volume(VALUES, (1, 0, 1)), "positive"),
        (lambda: Volume("knee.nii", 1), "array of numbers"),
        (lambda: Projections(VALUES.T, GEOMETRY), "order of the axes"),
        (lambda: Projections(VALUES, "paper"), "read_geometry"),
        (lambda: Trace(VALUES / 24, GEOMETRY), "Threshold it"),
        (
            lambda: require_same_geometry(Projections(VALUES, GEOMETRY), Trace(VALUES > 9, GEOMETRY.select([1, 0]))),
            "poses differ",
        ),
    ],
)
def test_bad_data_is_refused_with_its_cause(make, message):
    with pytest.raises(MarpipeError, match=message):
        make()


@pytest.mark.parametrize("data", [Volume(VALUES, 1), Projections(VALUES, GEOMETRY), Trace(VALUES > 9, GEOMETRY)])
def test_every_attribute_is_annotated_so_that_pipelines_can_refer_to_it(data):
    assert {name for name in vars(data) if not name.startswith("_")} <= field_types(type(data)).keys()


def test_a_chosen_device_holds_inside_its_block_only(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    with use_device("cpu"):
        assert compute_device() == torch.device("cpu")
    assert compute_device() == torch.device("cuda", 0)


def test_a_mask_whose_true_is_255_counts_each_pixel_once():
    stored = ((VALUES > 9) * np.uint8(255)).view(bool)
    assert Trace(stored, GEOMETRY).mask.view(torch.uint8).sum() == 14
