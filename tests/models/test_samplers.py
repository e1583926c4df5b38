import pytest
import torch

from marpipe.models.samplers import falling_levels, noise_stream, predictor_corrector, probability_flow

MEAN, STD = 2.0, 0.5


def gaussian_score(x, sigma):
    return (MEAN - x) / (STD**2 + sigma**2)


def sample_gaussian(snr):
    known = torch.full((1, 160, 160), MEAN)
    sigmas = falling_levels(128, 0.01, 1000)
    return predictor_corrector(gaussian_score, 0 * known, known > 0, sigmas, snr, noise_stream(known, [(0, 0)]))


@pytest.mark.parametrize("snr", [0, 0.4])
def test_a_gaussian_has_its_mean_and_the_variance_that_the_corrector_implies(snr):
    drawn = sample_gaussian(snr)
    assert drawn.mean() == pytest.approx(MEAN, abs=0.01)
    assert drawn.var() == pytest.approx(STD**2 * (1 + snr**2), rel=0.035)


def test_known_pixels_steer_the_hidden_ones():
    """Every pixel of an image shares one unknown level, so the known half gives the hidden half away."""

    def score(x, sigma):
        level = x.mean((1, 2), keepdim=True)
        return (level - x) / sigma**2 - level / (4 + sigma**2 / x[0].numel()) / x[0].numel()

    known = torch.tensor([-1.0, 3.0])[:, None, None].expand(2, 16, 16)
    mask = (torch.arange(16) >= 8).expand(2, 16, 16)
    sigmas = falling_levels(128, 0.01, 200)
    drawn = predictor_corrector(score, known * ~mask, mask, sigmas, 0.4, noise_stream(known, [(0, 0), (0, 1)]))
    assert torch.equal(drawn[~mask], known[~mask])
    assert (drawn - known).abs().max() < 0.01


def test_probability_flow_maps_noise_to_the_gaussian():
    noise = torch.randn(1, 8, 8, generator=torch.Generator().manual_seed(0))
    sigmas = torch.logspace(3, -2, 60)
    drawn = probability_flow(lambda x, sigma: x + sigma**2 * gaussian_score(x, sigma), noise, sigmas)
    torch.testing.assert_close(drawn, MEAN + STD * noise, atol=0.015, rtol=0)


def test_each_view_has_its_own_noise():
    together = next(noise_stream(torch.empty(2, 4, 4), [(7, 0), (7, 1)]))
    alone = next(noise_stream(torch.empty(1, 4, 4), [(7, 1)]))
    assert torch.equal(together[1], alone[0])
    assert not torch.equal(together[0], together[1])


def test_the_network_sees_the_known_pixels_at_the_noise_level_that_it_is_told():
    known, ratios = torch.full((1, 100, 100), MEAN), []

    def score(x, sigma):
        ratios.append(float((x - known).std() / sigma))
        return gaussian_score(x, sigma)

    predictor_corrector(score, known, known < 0, falling_levels(8, 0.01, 5), 0.4, noise_stream(known, [(0, 0)]))
    assert ratios == pytest.approx([1] * 10, rel=0.03)
