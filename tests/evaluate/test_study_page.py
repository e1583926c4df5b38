"""A study's findings and tables in a real browser."""

import pytest
from playwright.sync_api import expect
from scipy import stats

import marpipe as mp
from marpipe.core.results import RunInfo
from marpipe.evaluate.tables import Cell, Table


@pytest.fixture
def page(open_page, study):
    return open_page(study.report).settled()


def card(page, title):
    return page.locator(".table", has=page.get_by_text(title, exact=True))


def copied(page, table):
    table.get_by_role("button").click()
    expect(table.get_by_role("button")).to_have_text("Copied")
    return [line.split("\t") for line in page.evaluate("navigator.clipboard.readText()").splitlines()]


def test_the_page_says_who_won_what_failed_and_what_each_method_is(page):
    expect(page.locator(".finding")).to_contain_text("No method won clearly: slow has the best RMSE (limb), 25.0 HU")
    expect(page.locator("header")).to_contain_text("The case third failed in the step measured")
    expect(page.locator("#methods dd").last).to_contain_text("Bridge each run of metal pixels with a straight line.")


def test_names_stay_text(page, study):
    assert card(page, "Ranking").locator("tbody th").all_text_contents() == ["slow", study.name]
    marks = page.locator(".chart").first.locator(".mark")
    assert marks.locator("text").all_text_contents() == [study.name, "slow"]
    fast, slow = (circle.bounding_box() for circle in marks.locator("circle").all())
    assert fast["x"] < slow["x"] and fast["y"] < slow["y"]
    assert page.locator("img").count() == 0 and page.title() == "trial · marpipe"


def test_any_pair_is_compared(page, study):
    pairs = card(page, "Any two variants")
    pairs.locator("summary").click()
    for select, name in zip(pairs.locator("select").all(), (study.name, "slow"), strict=True):
        select.select_option(name)
    row = dict(zip(*copied(page, pairs)[:2], strict=True))
    test = stats.ttest_rel([100, 60], [20, 30])
    assert (row["Metric"], row[study.name], row["slow"]) == ("RMSE HU, limb", "80.0", "25.0")
    figures = [float(row[f"Difference{part}"]) for part in ("", ", low", ", high", ", p")]
    assert figures == [55, *(round(end, 1) for end in test.confidence_interval()), round(test.pvalue, 3)]


def test_a_worst_case_opens_in_the_viewer(page, study):
    page.locator("#variants input").first.uncheck()
    card(page, "Worst cases").locator("a").first.click()
    expect(page.settled().locator(".row-name").first).to_have_text("slowError near metal 30.0 HU")
    expect(page.locator("#case")).to_have_value(f"{study.name} (hardest)")
    expect(page.locator("#case")).to_be_in_viewport()


def test_a_selected_table_copies_a_row_a_line(page):
    selected = "table => (getSelection().selectAllChildren(table), getSelection().toString())"
    _, first, _ = card(page, "Ranking").locator("table").evaluate(selected).strip().splitlines()
    assert first.split("\t")[:2] == ["slow", "25.0 (-38.5 to 88.5)"]


def test_a_copied_table_holds_no_formula(open_page, tmp_path):
    table = Table("Names", "", {"Variant": [Cell("=SUM(1,2)"), Cell("-x\ty")], "Error": [Cell("-1.5"), Cell("-")]})
    page = open_page(mp.write_report(RunInfo("trial", "", tmp_path, "cpu", {}, ()), [table]))
    assert copied(page, card(page, "Names"))[1:] == [["'=SUM(1,2)", "-1.5"], ["'-x y", "-"]]


def test_print_is_dark_on_white_with_every_table_open_and_within_the_page(page):
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    colors = "all => all.flatMap((element) => getComputedStyle(element).color.match(/\\d+/g).map(Number))"
    assert max(page.locator("h1, h2, h3, summary, th, td span, small, dt, dd").evaluate_all(colors)) < 160
    assert page.locator("details:not([open])").count() == 0
    assert max(box["x"] + box["width"] for box in (it.bounding_box() for it in page.locator("table").all())) <= 700
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("details[open]").count() == 0
