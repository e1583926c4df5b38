import pytest
import torch
from scipy.ndimage import uniform_filter

from marpipe.evaluate.metrics import local_mean
from marpipe.operators import slabs


@pytest.fixture(autouse=True)
def _thin_slabs(monkeypatch):
    monkeypatch.setitem(slabs._ELEMENTS_AT_ONCE, "cpu", 60)


def test_slabs_of_several_arrays_give_what_the_whole_gives():
    first, second = torch.rand(2, 7, 4, 5)
    lengths = []

    def product(a, b):
        lengths.append(len(a))
        return (a * b).amax((1, 2))

    assert torch.equal(slabs.by_slabs(product, first, second), (first * second).amax((1, 2)))
    assert lengths == [3, 3, 1]


@pytest.mark.parametrize("window", [3, 7])
@pytest.mark.parametrize("slices", [2, 19, 41])
def test_a_halo_leaves_no_seam(window, slices):
    values = torch.rand(slices, 6, 5, dtype=torch.float64)
    torch.testing.assert_close(local_mean(values, window), torch.tensor(uniform_filter(values, window)))
