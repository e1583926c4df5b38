import numpy as np
import pytest
import torch
from scipy import ndimage

import marpipe as mp
from marpipe.simulate.shapes import Bead

SHAPE = (20, 28, 56)
SPACING_MM = 0.7


def beads(*x_mm):
    def at(x):
        pose = np.eye(4)
        pose[0, 3] = x
        return mp.Implant(Bead(diameter_mm=4), pose, "steel")

    return mp.Implants(tuple(map(at, x_mm)))


class Case:
    """Textured bone with a bright bead on the left and a dim one on the right."""

    def __init__(self, implants=None, unseen=slice(0)):
        texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 1)
        self.truth = torch.tensor(600 + 100 * texture / texture.std(), dtype=torch.float32)
        self.truth[:, :, unseen] = -1000
        self.twin = mp.Volume(self.truth, SPACING_MM)
        self.implants = beads(-7, 7) if implants is None else implants
        self.regions = mp.scoring_regions(self.twin, mp.implant_mask(self.implants, self.twin))
        self.solid = self.regions.solid_metal
        self.right = self.solid & (torch.arange(SHAPE[2]) >= SHAPE[2] // 2)
        self.metal = torch.where(self.right, 6000.0, 30000.0) * self.solid

    def score(self, hu):
        scores = mp.score_delivered(self.twin.with_hu(hu), self.twin, self.regions, self.implants)
        return {score.metric + " in limb" * (score.region == "limb"): score.value for score in scores}


@pytest.fixture(scope="module")
def case():
    return Case()


def test_the_twin_with_the_true_metal_is_perfect(case):
    errors = {"delivered_rmse": 0, "delivered_rmse in limb": 0, "false_metal in limb": 0}
    perfect = errors | {"delivered_dice": 1, "shown": 100, "detail": 1}
    assert case.score(case.truth + case.metal) == pytest.approx(perfect)


def test_a_volume_without_its_metal_shows_none(case):
    scores = case.score(case.truth + 30)
    assert (scores["delivered_dice"], scores["shown"]) == (0, 0)
    assert scores["delivered_rmse"] == pytest.approx(30)


def test_a_speck_counts_clipped_in_the_error_and_as_false_metal(case):
    hu, speck = case.truth + case.metal, (10, 22, 18)
    hu[speck] = 50000
    scores, count = case.score(hu), int(case.solid.sum())
    for name, region in (("delivered_rmse", case.regions.near_metal), ("delivered_rmse in limb", case.regions.limb)):
        assert scores[name] == pytest.approx(float(4000 - case.truth[speck]) / int(region.sum()) ** 0.5, rel=1e-4)
    assert scores["false_metal in limb"] == pytest.approx(100 / count)
    assert scores["delivered_dice"] == pytest.approx(2 * count / (2 * count + 1))


@pytest.mark.parametrize(("column", "excess_hu", "found"), [(18, 4000, 0), (38, 4000, 1), (38, 2900, 0)])
def test_the_nearest_implant_sets_what_is_found(case, column, excess_hu, found):
    hu, count = case.truth + case.metal, int(case.solid.sum())
    hu[10, 22, column] += excess_hu
    scores = case.score(hu)
    assert scores["delivered_dice"] == pytest.approx(2 * count / (2 * count + found))
    assert scores["false_metal in limb"] == pytest.approx(100 / count)


def test_shown_is_that_of_the_worst_implant(case):
    hu, lost = case.truth + case.metal, case.right.nonzero()[:20].unbind(1)
    hu[lost] = case.truth[lost]
    assert case.score(hu)["shown"] == pytest.approx(100 * (1 - 20 / int(case.right.sum())))


def test_dim_metal_is_not_found(case):
    assert case.score(case.truth + 1400 * case.solid)["delivered_dice"] == 0


@pytest.mark.parametrize("kept", [0, 0.6, 1.2])
def test_detail_is_the_share_of_the_texture_that_is_kept(case, kept):
    assert case.score(500 + kept * case.truth + case.metal)["detail"] == pytest.approx(kept, abs=1e-3)


def test_blur_lowers_the_detail_only_beside_the_metal(case):
    blurred = torch.from_numpy(ndimage.gaussian_filter(case.truth.numpy(), 1.5))
    assert case.score(blurred + case.metal)["detail"] < 0.5
    far = torch.where(case.regions.near_metal, case.truth, blurred)
    assert case.score(far + case.metal)["detail"] == pytest.approx(1)


def test_implants_outside_the_field_of_view_do_not_count():
    case = Case(beads(-7, 15, 60), unseen=slice(42, None))
    hu = case.truth + case.metal
    hu[:, :, 42:] = 9000
    scores = case.score(hu)
    assert (scores["delivered_dice"], scores["shown"], scores["false_metal in limb"]) == (1, 100, 0)


def test_without_metal_there_is_only_the_bodys_error():
    case = Case(beads())
    assert case.score(case.truth + 5) == pytest.approx({"delivered_rmse in limb": 5})


def test_another_grid_is_refused(case):
    with pytest.raises(mp.MarpipeError, match="different grids"):
        mp.score_delivered(mp.Volume(case.truth, 1), case.twin, case.regions, case.implants)


def error(hu, region="near_metal"):
    return mp.Score(region, "delivered_rmse", hu, "HU")


def test_the_ratio_is_over_the_better_baseline_near_metal():
    baselines = [[error(200), error(1, "limb")], [error(150)]]
    (ratio,) = mp.score_over_baseline([error(7, "limb"), error(60)], baselines)
    assert (ratio.metric, ratio.value) == ("error_ratio", pytest.approx(0.4))
    assert mp.score_over_baseline([error(7, "limb")], [[error(1, "limb")]]) == []


@pytest.fixture
def ranked(tmp_path):
    """`broken` has the better fill, and the worse volume."""
    cases = {"left": ("knee", 100), "right": ("knee", 400), "teeth": ("jaw", 200)}
    outcomes = []
    for variant, fill_hu, errors_hu in ("broken", 5, (300, 400, 200)), ("whole", 9, (50, 120, 140)):
        for (name, (anatomy, nmar_hu)), hu in zip(cases.items(), errors_hu, strict=True):
            scores = [mp.Score("limb", "rmse", fill_hu, "HU"), error(hu), error(fill_hu, "limb")]
            scores += mp.score_over_baseline(scores, [[error(nmar_hu)]])
            scores += [mp.Score("limb", metric, 100, "%") for metric in ("shown", "false_metal")]
            scores += [mp.Score("limb", metric, 1, "1") for metric in ("delivered_dice", "detail")]
            outcomes.append(mp.Outcome(name, variant, scores, {"anatomy": anatomy}))
    run = mp.RunInfo("trial", "", tmp_path, "cpu", {}, ())
    return lambda **settings: {table.title: table for table in mp.rank_variants(outcomes, run, **settings)}


def test_the_ranking_is_by_the_delivered_error_with_ratios_for_each_anatomy(ranked):
    def column(title, heading):
        return [cell.text for cell in tables[title].columns[heading]]

    tables = ranked(group="anatomy")
    assert column("Ranking", "Variant") == ["whole", "broken"]
    assert column("Ranking", "Error / NMAR") == ["0.50", "1.67"]
    assert column("Ranking", "Worst / NMAR") == ["0.70", "3.00"]
    assert column("Anatomy: knee", "Error / NMAR") == ["0.40", "2.00"]
    assert column("Anatomy: knee", "Worst / NMAR") == ["0.50", "3.00"]
    assert column("Each case: Error / NMAR", "whole") == ["0.50", "0.30", "0.70"]
    assert column("Before the metal is put back", "RMSE HU") == ["9.0", "5.0"]
    with pytest.raises(mp.MarpipeError, match="Did you mean 'anatomy'"):
        ranked(group="anatomie")


def test_the_ranking_fits_80_columns(ranked, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    row = [cell.text for cell in ranked()["Ranking"].rows[0]]
    assert row in [line.split() for line in capsys.readouterr().out.splitlines()]
