import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import marpipe as mp
from marpipe.pipeline.cache.codec import NotStorableError, Packed, unpack
from marpipe.simulate.shapes import Screw


def stored(value, out=None):
    Packed(value, out).write(stream := io.BytesIO())
    return stream


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, 0.1, float("inf"), float("nan"), "ü", ["dict", []], {(1, "a"): {2}}, Path("a/b")],
        [np.float32(0.1), np.int8(-3), np.bool_(True), np.float64(0.1)],
        [np.arange(6, dtype=">u2").reshape(2, 3).T, np.zeros((0, 2)), np.array(1j)],
        [torch.arange(6.0).view(2, 3).T, torch.tensor(True), torch.ones(4, dtype=torch.bfloat16)[::4], torch.ones(0)],
    ],
)
def test_values_come_back_with_their_types(value):
    assert repr(unpack(stored(value))) == repr(value)


def test_a_simulation_comes_back_bit_for_bit():
    geometry = mp.read_geometry("paper").select([0, 7]).window(range(3), range(4))
    scan = mp.Projections(torch.rand(2, 3, 4), geometry, water_per_mm=0.019, notes=["a"], uncertainty=torch.rand(2))
    implants = mp.Implants((mp.Implant(Screw(4, 30), np.eye(4), "steel"),))
    back = unpack(stored(mp.Simulation(scan, scan, scan, mp.Trace(scan.values > 0.5, geometry), implants)))
    assert torch.equal(back.scan.values, scan.values)
    assert torch.equal(back.twin.uncertainty, scan.uncertainty)
    assert torch.equal(back.trace.mask, scan.values > 0.5)
    assert (back.scan.water_per_mm, back.scan.notes) == (0.019, ("a",))
    assert np.array_equal(back.scan.geometry.matrices, geometry.matrices)
    assert np.array_equal(back.implants.items[0].corners_mm, implants.items[0].corners_mm)


def test_a_path_in_the_runs_folder_moves_with_it():
    assert unpack(stored([Path("a/x"), Path("ab/x")], Path("a")), Path("c")) == [Path("c/x"), Path("ab/x")]


@pytest.mark.parametrize("value", [print, object(), np.array([None]), torch.nn.Identity()])
def test_what_only_a_pickle_could_hold_is_not_stored(value):
    with pytest.raises(NotStorableError):
        Packed([value])


@pytest.mark.parametrize(("module", "name"), [("pathlib", "PurePath"), ("not_imported", "Anything")])
def test_an_entry_cannot_name_other_classes(module, name):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("result.json", json.dumps(["object", module, name, ["dict", []]]))
    with pytest.raises((NotStorableError, KeyError)):
        unpack(stream)
