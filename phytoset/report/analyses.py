"""The result tables that the report shows and `phytoset tables` prints."""

from typing import NamedTuple

import pandas as pd

from phytoset.evaluation.counts import is_resampled_by_group
from phytoset.release import Release
from phytoset.store.catalogue import Connection, load_sql

# For each task, the queries in sql/statistics with the title and caption of their table.
RESULT_QUERIES = {
    "counting": {
        "comparison": (
            "Counting on val and test",
            "Shots is the number of exemplar boxes. One-shot scores are the mean and standard "
            "deviation (SD) over the three boxes. The interval resamples whole {clusters}. "
            "Checkpoints are selected on val, so quote test.",
        ),
        "points": (
            "Points",
            "A predicted point matches one annotated point within half an exemplar's size.",
        ),
        "prompts": ("Text prompts", "With three exemplars."),
        "transfers": (
            "Transfer between releases",
            "With three exemplars. Test images with a copy or an overlap in the other release's "
            "training set are excluded. Native MAE is that of the model trained on the tested "
            "release.",
        ),
        "errors": ("Error", "With three exemplars. Relative error is MAE over the mean count."),
    },
    "classification": {
        "accuracies": (
            "Accuracy on val and test",
            "In per cent. Macro gives each species the same weight. Average-k predicts every "
            "species above a threshold, which gives k species on average on val. Quote test.",
        ),
        "accuracy_by": ("Top-1 accuracy", "In per cent."),
    },
}
# By the column name in those queries.
METRIC_DEFINITIONS = {
    "MAE": "Mean absolute error: the mean number of objects by which a count is wrong. 0 is best.",
    "MAE SD": "Standard deviation of MAE over the three choices of a single exemplar.",
    "MAE, 95 %": "Bootstrap confidence interval of MAE. It needs at least three categories.",
    "RMSE": "Root mean squared error. Large errors weigh more in it than in MAE. 0 is best.",
    "RMSE SD": "Standard deviation of RMSE over the three choices of a single exemplar.",
    "R²": "1 is exact, 0 is as good as predicting the split's mean count, and below 0 is worse.",
    "with derived exemplars": "Images whose exemplar boxes were estimated from points.",
    "relative error": "MAE divided by the mean annotated count. 0.1 is an error of 10 %.",
    "precision, %": "Share of the predicted points that match an annotated object. 100 is best.",
    "recall, %": "Share of the annotated objects that a predicted point matches. 100 is best.",
    "native MAE": "MAE of the same model when it is trained on the tested release.",
    "top-k": "Share of images whose species is among the k most probable. 100 is best.",
    "macro top-k": "Top-k averaged over species, so that rare and common ones weigh the same.",
    "average-k": "Share of images whose species is above the probability threshold. 100 is best.",
    "macro average-k": "Average-k averaged over species.",
    "mean set size": "Mean number of species above the threshold. It is about k on val.",
    "top-1": "Share of images whose most probable species is correct. 100 is best.",
    "macro top-1": "Top-1 averaged over species.",
}


class ResultTable(NamedTuple):
    """A table of scores. `is_detail` marks a breakdown by subset."""

    title: str
    note: str
    rows: pd.DataFrame
    is_detail: bool = False
    footnotes: tuple[str, ...] = ()

    @property
    def metric_definitions(self) -> dict[str, str]:
        """The definition of each metric among the columns."""
        return {name: text for name, text in METRIC_DEFINITIONS.items() if name in self.rows}


def load_result_tables(catalogue: Connection, release: Release) -> list[ResultTable]:
    """Return the non-empty result tables of `release`. Each states its split protocol."""
    protocol = release.manifest["partition"]["protocol"]
    clusters = "held-out groups" if is_resampled_by_group(release) else "categories"
    tables = []
    for name, (title, note) in RESULT_QUERIES[release.task].items():
        rows = catalogue.execute(load_sql(f"statistics/{name}")).df()
        rows = rows.dropna(axis="columns", how="all")
        note = note.format(clusters=clusters)
        note += "" if "protocol" in rows else f" Protocol: {protocol}."
        if "facet" in rows:
            for facet, subset in rows.groupby("facet", sort=False):
                subset = subset.drop(columns="facet").rename(columns={"level": facet})
                tables.append(ResultTable(f"{title} by {facet}", note, subset, is_detail=True))
        elif len(rows):
            tables.append(ResultTable(title, note, rows))
    return [_move_deviations_to_footnotes(table) for table in tables]


def _move_deviations_to_footnotes(table: ResultTable) -> ResultTable:
    """A variant is `budget: deviations`. The cell keeps the budget and a footnote number."""
    variants = [variant for variant in table.rows.get("variant", pd.Series()) if ": " in variant]
    cells, footnotes = {}, []
    for number, variant in enumerate(dict.fromkeys(variants), 1):
        budget, deviations = variant.split(": ", 1)
        cells[variant] = f"{budget} ({number})"
        footnotes.append(f"({number}) {deviations}.")
    return table._replace(rows=table.rows.replace({"variant": cells}), footnotes=tuple(footnotes))
