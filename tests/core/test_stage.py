from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from pydantic import PositiveInt

from marpipe import Grid, MarpipeError, stage
from marpipe.core.stage import STAGES


@pytest.fixture
def toy():
    @stage
    def toy(grid: Grid, *, count: PositiveInt = 1, mode: Literal["a", "b"] = "a", mm: float = 1, path: Path = Path()):
        return count, path

    yield STAGES["toy"]
    del STAGES["toy"]


GRID = Grid((1, 1, 1), 1)


def test_arguments_arrive_as_their_declared_types(toy):
    count, path = toy(GRID, count=np.int64(3), path="a.nii")
    assert (type(count), count, path) == (int, 3, Path("a.nii"))


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ([GRID], {"cuont": 2}, "Did you mean 'count'"),
        ([GRID], {"count": 0}, "'count' should be greater than 0, not 0"),
        ([GRID], {"mode": "c"}, "'a' or 'b'"),
        ([GRID], {"mm": float("nan")}, "finite"),
        ([np.zeros(3)], {}, "instance of Grid, not ndarray"),
        ([GRID, 2], {}, "by name"),
    ],
)
def test_a_wrong_call_names_the_stage_and_the_remedy(toy, data, settings, message):
    with pytest.raises(MarpipeError, match=f"^toy.*{message}"):
        toy(*data, **settings)


def test_a_path_may_start_in_the_home_folder(toy):
    assert toy(GRID, path="~/a.nii")[1] == Path.home() / "a.nii"


def test_a_script_cannot_replace_one_of_marpipes_stages():
    def inpaint_linear(): ...

    with pytest.raises(MarpipeError, match="'inpaint_linear' is taken"):
        stage(inpaint_linear)
