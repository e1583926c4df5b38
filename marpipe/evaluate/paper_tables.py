"""Tables 2 and 3 of Mei, Fan and Maier, from a run's scores."""

from collections import defaultdict

from marpipe.core.results import RunInfo
from marpipe.core.stage import stage
from marpipe.evaluate.glossary import SECONDS, STYLES, Style
from marpipe.evaluate.outcomes import Gathered, each, pooled, shown_values
from marpipe.evaluate.scores import Score
from marpipe.evaluate.tables import Cell, Table, cells, shown, step_seconds


@stage
def tabulate_masks(scores: Gathered[Score], *, published: dict[str, dict[str, float]] | None = None) -> list[Table]:
    """Print the paper's Table 3: each variant against each kind of mask, which the scores' regions name.

    published: the paper's ratios to linear, by variant and then by mask, to show in brackets.
    """
    figures = pooled(scores)
    masks = dict.fromkeys(region for of_variant in figures.values() for region, _ in of_variant)

    def table(metric: str, style: Style, title: str, caption: str, asides: dict[str, dict[str, float]]) -> Table:
        columns = {"Variant": [Cell(variant) for variant in figures]}
        for mask in masks:
            beside = [str(asides.get(variant, {}).get(mask, "")) for variant in figures]
            columns[mask] = cells([of_variant.get((mask, metric)) for of_variant in figures.values()], style, beside)
        return shown(Table(title, caption, columns))

    ratio = "Mean MAE over linear's on the same views. In brackets: the paper's, on its own data."
    return [
        table("mae_ratio", STYLES["mae_ratio"], "Table 3: MAE over linear's", ratio, published or {}),
        table("mae", STYLES["mae"], "Table 3: MAE", "Line integrals inside the mask, a mean over views.", {}),
        table("psnr", STYLES["psnr"], "Table 3: PSNR", "In dB, with each true view's range as the peak.", {}),
        table("views", STYLES["views"], "Views scored", "Those with a mask where real slices are seen.", {}),
        table("coverage", STYLES["coverage"], "Masked pixels", "Per cent of the detector.", {}),
    ]


@stage
def tabulate_sweep(
    scores: Gathered[Score], run: RunInfo, *, rows: str, columns: str, timed_step: str = "filled"
) -> list[Table]:
    """Print the paper's Table 2: the scores of projections over a sweep of two parameters.

    rows: the parameter that varies down the table.
    columns: the parameter that varies across it.
    timed_step: the step whose seconds a view are shown.
    """
    figures, seconds = pooled(scores), step_seconds(run, timed_step)
    cases = {outcome.case for outcome in each(scores)}
    grid: dict[str, dict[str, str]] = defaultdict(dict)
    outcomes = list(each(scores))
    across, down = (shown_values(outcomes, name, "tabulate") for name in (columns, rows))
    for outcome, column_value, row_value in zip(outcomes, across, down, strict=True):
        grid[f"{columns} = {column_value}"][f"{rows} = {row_value}"] = outcome.variant
    names = list(dict.fromkeys(name for column in grid.values() for name in column))
    values = {variant: {metric: value for (_, metric), value in found.items()} for variant, found in figures.items()}
    for variant, of_variant in values.items():
        of_variant["seconds"] = seconds[variant] * len(cases) / of_variant["views"]

    styles = {metric: STYLES[metric] for metric in ("mae_ratio", "mae", "psnr")}
    styles["seconds"] = Style(f"{SECONDS.heading} a view", 3, None)
    views = min(of_variant["views"] for of_variant in values.values())
    tables = []
    for metric, style in styles.items():
        body = {
            heading: cells([values[column[name]].get(metric) for name in names], style)
            for heading, column in grid.items()
        }
        first = {"": [Cell(name) for name in names]}
        tables.append(shown(Table(f"Table 2: {style.heading}", f"On {views:g} views.", first | body)))
    return tables
