import csv

import numpy as np
import pytest
from scipy import stats

import marpipe as mp
from marpipe.core.results import Outcome, RunInfo
from marpipe.evaluate.cohort import Cohort
from marpipe.evaluate.outcomes import matched
from marpipe.evaluate.scores import Score


@pytest.fixture
def run(tmp_path):
    return RunInfo("trial", "", tmp_path, "cpu", {}, ())


def outcomes(**variants):
    """From each variant's errors, by patient and case."""
    return [
        Outcome(f"knee{patient}/{case}", name, [Score("limb", "rmse", error, "HU")], {"ct": f"/Doe{patient}.nii"})
        for name, errors in variants.items()
        for (patient, case), error in np.ndenumerate(errors)
    ]


def cohort_of(**variants):
    scores = outcomes(**variants)
    return Cohort.of(scores), *matched(scores)["limb", "rmse"].values()


def errors(patients, cases, seed=0):
    random = np.random.default_rng(seed)
    return 100 + random.normal(0, 20, (patients, 1)) + random.normal(0, 2, (patients, cases))


def titled(tables):
    return {table.title: table for table in tables}


@pytest.mark.parametrize(("patients", "cases"), [(2, 1), (3, 1), (2, 10), (8, 3), (1, 2), (1, 6)])
def test_intervals_and_p_values_are_scipys_over_the_patients(patients, cases):
    ours, theirs = errors(patients, cases), errors(patients, cases, seed=1)
    cohort, scores, baseline = cohort_of(ours=ours, theirs=theirs)
    first, second = (values.mean(1) if patients > 1 else values[0] for values in (ours, theirs))
    assert cohort.mean(scores).interval == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())
    paired, difference = stats.ttest_rel(first, second), cohort.difference(scores, baseline)
    assert (*difference.interval, difference.p) == pytest.approx((*paired.confidence_interval(), paired.pvalue))
    assert ("nothing of other patients" in cohort.method) == (patients == 1)


@pytest.mark.parametrize("sizes", [[2], [1, 1], [1, 1, 1], [3, 3], [3, 3, 2, 1, 1], [6, 1, 1]], ids=str)
def test_intervals_hold_the_truth_as_often_as_they_say(sizes, trials=2000):
    """Errors are skewed, patients differ, and the methods' ratio differs between patients."""
    random, patients = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    cohort = Cohort({str(case): str(patient) for case, patient in enumerate(patients)})

    def factors():
        between = random.lognormal(-0.02, 0.2, len(sizes))[patients] if len(sizes) > 1 else 1
        return between * random.lognormal(-0.005, 0.1, len(patients))

    held = np.zeros(2)
    for _ in range(trials):
        base = 100 * factors()
        theirs, ours = (
            {str(case): Score("limb", "rmse", value, "HU") for case, value in enumerate(values)}
            for values in (base, 0.5 * base * factors())
        )
        intervals = {-50: cohort.difference(ours, theirs).interval, 0.5: cohort.ratio(ours, theirs).interval}
        held += [low <= truth <= high for truth, (low, high) in intervals.items()]
    chance = 4 * np.sqrt(0.95 * 0.05 / trials)
    assert held.min() / trials > 0.95 - chance
    assert held.max() / trials < 0.95 + chance or len(set(sizes)) > 1  # unequal patients err on the safe side


def test_holms_correction_counts_each_pair_once():
    a, b, c = np.array([[[10, 12, 11, 14]], [[20, 25, 22, 23]], [[21, 28, 27, 24]]])
    cohort, *scores = cohort_of(a=a, b=b, c=c)
    found = cohort.differences(dict(zip("abc", scores, strict=True)))
    ab, ac, bc = (stats.ttest_rel(one[0], other[0]).pvalue for one, other in ((a, b), (a, c), (b, c)))
    assert ab < ac < bc
    assert [found[tuple(pair)].p_holm for pair in ("ab", "ac", "cb")] == pytest.approx([3 * ab, 2 * ac, bc])
    assert found["b", "a"].interval == pytest.approx(stats.ttest_rel(b[0], a[0]).confidence_interval())


def test_signs_that_agree_in_three_cases_are_no_win(run):
    tables = titled(mp.rank_variants(outcomes(nmar=[[66.8], [80.7], [95.8]], ours=[[50], [50], [50]]), run))
    (difference,) = tables["Paired differences from nmar"].columns["ours"]
    assert (difference.interval, difference.p, difference.clear) == ("-67.1 to +4.9", "p = 0.065", False)
    assert tables["Ranking"].finding.startswith("No method won clearly: ours has the best RMSE (limb), 50.0 HU against")
    clear = mp.rank_variants(outcomes(nmar=[[80], [81], [82]], ours=[[50], [50], [50]]), run)[0]
    assert clear.finding.startswith("ours won, with") and clear.finding.endswith("(corrected p < 0.001).")


def test_equal_differences_count_only_as_signs():
    cohort, ours, theirs = cohort_of(ours=[[100, 100]], theirs=[[0, 0]])
    assert cohort.difference(ours, theirs).p == stats.binomtest(2, 2).pvalue
    assert cohort.difference(ours, ours).p == 1


def test_each_phantom_is_a_patient():
    def patients(*parameters):
        score = [Score("limb", "rmse", 1, "HU")]
        return len(Cohort.of([Outcome(str(given), "ours", score, given) for given in parameters]).patients)

    assert patients(*({"ct": None, "seed": seed, "photons": dose} for seed in range(3) for dose in (1, 2))) == 3
    assert patients(*({"ct": None, "seed": seed, "phantom": seed // 2} for seed in range(4))) == 2
    assert patients(*({"ct": "knee.nii", "seed": seed} for seed in range(3))) == 1


@pytest.mark.parametrize("patients", [2, 9])
def test_differences_and_ratios_are_paired(patients):
    base = errors(patients, 5)
    cohort, baseline, shifted, halved = cohort_of(baseline=base, shifted=base - 3, halved=base / 2)
    assert cohort.difference(shifted, baseline).interval == pytest.approx((-3, -3))
    assert cohort.ratio(halved, baseline).interval == pytest.approx((0.5, 0.5))


def test_few_patients_are_shown_one_by_one(run):
    scores = outcomes(nmar=[[40, 60], [100, 200]], ours=[[10, 66], [50, 74]])
    tables = titled(mp.rank_variants(scores, run))
    assert "4 cases of 2 patients" in tables["Ranking"].caption
    assert [cell.text for cell in tables["Patient: knee1"].columns["RMSE HU"]] == ["62.0", "150.0"]
    assert [cell.text for cell in tables["RMSE against nmar"].rows[0]] == ["ours", "0.50", "1.10"]
    (difference,) = tables["Paired differences from nmar"].columns["ours"]
    assert (difference.text, difference.interval, difference.clear) == ("-50.0", "-532.8 to +432.8", False)
    assert tables["Worst cases"].columns["Case"][0].link == ("knee1/1", "ours")
    assert "Doe" not in str(tables)
    assert not [title for title in titled(mp.rank_variants(outcomes(ours=errors(8, 2)), run)) if "Patient" in title]


def test_one_case_gives_no_interval(run):
    ranking = mp.rank_variants(outcomes(ours=[[10]], nmar=[[30]]), run)[0]
    assert ranking.columns["RMSE HU"][0].interval == ""
    assert ranking.finding == "ours won this one case, with the best RMSE (limb), 10.0 HU against 30.0 HU for nmar."


def test_variants_are_never_compared_over_different_cases(run):
    ranking = mp.rank_variants(outcomes(complete=[[10, 20, 900]], partial=[[30, 40]]), run)[0]
    assert [[cell.text for cell in row[:2]] for row in ranking.rows] == [["complete", "15.0"], ["partial", "35.0"]]
    assert "only 2 of the cases" in ranking.caption


def test_patients_are_told_apart_by_a_parameter(run):
    scores = [Outcome(f"case{at}", "ours", [Score("limb", "rmse", at, "HU")], {"donor": at % 2}) for at in range(8)]
    assert len(Cohort.of(scores).patients) == 8
    assert Cohort.of(scores, "donor").patients == ["patient 1", "patient 2"]
    with pytest.raises(mp.MarpipeError, match="Did you mean 'donor'"):
        mp.rank_variants(scores, run, patient="donors")


def test_the_statistics_file_holds_every_pair_and_no_formula(run):
    base = errors(2, 4)
    with mp.write_statistics(outcomes(**{"nmar": base, "=ours": base / 4}), run).open(encoding="utf-8") as file:
        rows = {(row["statistic"], row["variant"], row["against"]): row for row in csv.DictReader(file)}
    assert len(rows) == 2 + 2 + 2
    assert float(rows["difference", "'=ours", "nmar"]["value"]) == pytest.approx(-0.75 * base.mean(), rel=1e-5)
    ratio = list(rows["ratio", "nmar", "'=ours"].values())[5:]
    assert ratio == ["4", "4", "4", "1", "8", "2", "patients", "", ""]
    expected = stats.ttest_rel(base.mean(1), base.mean(1) / 4).pvalue
    assert [float(rows["difference", "nmar", "'=ours"][p]) for p in ("p", "p_holm")] == pytest.approx(
        [expected] * 2, 1e-5
    )


def test_a_case_counts_by_its_weight():
    scores = {"few views": Score("trace", "mae", 1, "", weight=10), "many": Score("trace", "mae", 5, "", weight=30)}
    assert Cohort(dict.fromkeys(scores, "knee")).mean(scores).value == pytest.approx(4)
