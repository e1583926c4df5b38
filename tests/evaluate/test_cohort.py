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


def test_eight_patients_give_students_interval_over_patients():
    values = errors(8, 10)
    cohort, scores = cohort_of(method=values)
    expected = stats.ttest_1samp(values.mean(1), 0).confidence_interval()
    assert cohort.mean(scores).value == pytest.approx(values.mean())
    assert cohort.mean(scores).interval == pytest.approx(expected, abs=0.08 * np.ptp(expected))
    assert "resample patients" in cohort.method


def test_seven_patients_are_resampled_within():
    values = errors(7, 10)
    cohort, scores = cohort_of(method=values)
    expected = stats.t.interval(0.95, 63, values.mean(), np.sqrt(values.var(1, ddof=1).mean() / 70))
    assert cohort.mean(scores).interval == pytest.approx(expected, abs=0.04 * np.ptp(expected))


@pytest.mark.parametrize("patients", [2, 9])
def test_differences_and_ratios_are_paired(patients):
    base = errors(patients, 5)
    cohort, baseline, shifted, halved = cohort_of(baseline=base, shifted=base - 3, halved=base / 2)
    assert cohort.difference(shifted, baseline).interval == pytest.approx((-3, -3))
    assert cohort.ratio(halved, baseline).interval == pytest.approx((0.5, 0.5))


def test_few_patients_are_shown_one_by_one_and_the_limit_is_stated(run):
    scores = outcomes(nmar=[[40, 60], [100, 200]], ours=[[10, 66], [50, 74]])
    tables = titled(mp.rank_variants(scores, run))
    assert "implant placement only" in tables["Ranking"].caption
    assert [cell.text for cell in tables["Patient: knee1"].columns["RMSE HU"]] == ["62.0", "150.0"]
    assert [cell.text for cell in tables["RMSE against nmar"].rows[0]] == ["ours", "0.50", "1.10"]
    (difference,) = tables["Paired differences from nmar"].columns["ours"]
    assert (difference.text, difference.interval, difference.clear) == ("-50.0", "-78.0 to -22.0", True)
    assert "Doe" not in str(tables)
    assert not [title for title in titled(mp.rank_variants(outcomes(ours=errors(8, 2)), run)) if "Patient" in title]


def test_one_case_a_patient_gives_no_interval_for_few_patients():
    cohort, scores = cohort_of(method=errors(3, 1))
    assert cohort.mean(scores).interval is None and "Intervals need 8 patients" in cohort.method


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
    assert ratio == ["4", "4", "4", "1", "8", "2", "cases within patients"]


def test_a_case_counts_by_its_weight():
    scores = {"few views": Score("trace", "mae", 1, "", weight=10), "many": Score("trace", "mae", 5, "", weight=30)}
    assert Cohort(dict.fromkeys(scores, "knee")).mean(scores).value == pytest.approx(4)
