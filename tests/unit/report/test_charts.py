import pandas as pd
from markdown_it import MarkdownIt

from phytoset.report import charts
from phytoset.report.plotting import MAX_BAR_COUNT, Chart


def test_description_states_the_plotted_values():
    samples = pd.DataFrame({"organ": ["leaf", "leaf", "leaf", None], "count": [0, 2, 3, 9]})
    chart = charts.plot_organs_by_split(samples.assign(split=["train", "train", "val", "test"]))
    assert chart.description == "Bar chart. Samples. leaf: train 2, val 1; unknown: test 1."
    assert "2-3 instances: 2, 4-7 instances: 0" in charts.plot_count_histogram(samples).description


def test_title_states_that_bars_are_omitted():
    splits = pd.DataFrame({"unit": [f"$unit {index}" for index in range(30)], "split": "train"})
    assert charts.plot_units_by_split(splits).title.endswith(f"(largest {MAX_BAR_COUNT} of 30)")


def test_markdown_in_a_description_stays_text():
    chart = Chart("Title", "a](x) [link](https://example.org)\n\n<b>_c_</b>", b"png")
    html = MarkdownIt().render(chart.to_markdown())
    assert (html.count("<img"), "<a " in html, "<b>" in html) == (1, False, False)
