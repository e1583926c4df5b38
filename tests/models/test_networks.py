import numpy as np
import pytest
import torch
from scipy import ndimage

from marpipe.models.bands import split_bands
from marpipe.models.mpn import MaskPyramidNetwork
from marpipe.models.unet import NetworkSize, UNet
from marpipe.models.wiener import CURVATURE_VARIANCE, wiener_filter
from marpipe.training.muon import orthogonalize

SMALL = NetworkSize(widths=(8, 8), blocks=(1, 1))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (131, 170)])
def test_tiles_give_the_whole_image_at_any_size(shape):
    unet = UNet(SMALL, inputs=2, outputs=2, timed=True, mask_pyramid=True).requires_grad_(False)
    unet.head.weight.normal_()
    channels, time = list(torch.randn(2, 1, *shape)), torch.ones(1)
    whole = unet(channels, time)
    unet.tile_pixels = 40
    assert whole.shape == (2, 1, *shape)
    torch.testing.assert_close(unet(channels, time), whole, atol=1e-4, rtol=1e-4)


def test_bands_sum_to_the_image_and_leave_a_ramp_in_the_last():
    image = torch.rand(2, 37, 50)
    torch.testing.assert_close(sum(split_bands(image)), image)
    ramp = torch.arange(64.0).expand(1, 64, 64)
    *details, _ = split_bands(ramp)
    assert max(band[..., 8:-8].abs().max() for band in details) < 1e-4


def test_each_mpn_player_is_moved_by_its_own_loss_only():
    model = MaskPyramidNetwork(SMALL)
    truth = torch.rand(2, 32, 32)
    losses = model.losses({"measured": truth, "truth": truth, "mask": truth > 0.7})
    players = model.unet.head.weight, model.discriminator.head.weight
    moved = {
        name: [
            gradient is not None
            for gradient in torch.autograd.grad(loss, players, retain_graph=True, allow_unused=True)
        ]
        for name, loss in losses.items()
    }
    assert moved == {"content": [True, False], "adversarial": [True, False], "discriminator": [False, True]}


def test_orthogonalize_approaches_the_polar_factor():
    matrices = torch.randn(3, 16, 72) * torch.logspace(0, -1.5, 16)[:, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalize(matrices) - left @ right, 2).max() < 0.35


def test_the_wiener_filter_solves_its_equation():
    noisy = np.random.default_rng(0).random((9, 14))
    filtered = wiener_filter(torch.tensor(noisy).float(), torch.tensor(0.02)).double().numpy()
    restored = filtered + 0.02**2 / CURVATURE_VARIANCE * ndimage.laplace(ndimage.laplace(filtered))
    np.testing.assert_allclose(restored, noisy, atol=1e-4)
