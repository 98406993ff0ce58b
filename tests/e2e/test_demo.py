import pytest
from support.factories import run_cli, write_file

from phytoset.exports.results import results
from phytoset.store.catalogue import query_catalogue
from phytoset.training.weights import load_weights


def test_injected_errors_are_rejected(demo_store):
    assert query_catalogue(demo_store, "SELECT source, reason FROM rejections ORDER BY ALL")[1] == [
        ("apple-orchard", "missing-image"),
        ("garden-photos", "disputed-label"),
        ("soybean-tray", "unreadable-image"),
        ("wheat-stomata", "duplicate"),
    ]
    taxa = query_catalogue(demo_store, "SELECT DISTINCT source, species FROM samples")[1]
    assert ("tomato-greenhouse", "Solanum lycopersicum") in taxa
    assert ("garden-photos", "Prunus armeniaca") in taxa


def test_the_bare_plot_stays_with_borrowed_exemplars(demo_store):
    sql = "SELECT borrowed FROM samples JOIN exemplars USING (record_id) WHERE count = 0"
    assert query_catalogue(demo_store, sql)[1] == [(True,)] * 3


def test_phytocount_beats_the_constant_everywhere(demo_store):
    sql = "SELECT split, shots, arg_min(model, mae) FROM benchmark GROUP BY ALL ORDER BY ALL"
    assert query_catalogue(demo_store, sql)[1] == [
        (split, shots, "phytocount") for split in ("test", "val") for shots in (1, 3)
    ]


def test_weights_name_their_release_and_preprocessing(demo_store):
    [(file,)] = query_catalogue(
        demo_store, "SELECT weights_file FROM models WHERE model = 'phytocount'"
    )[1]
    _, card = load_weights(demo_store.root / file)
    assert card["release"] == demo_store.get_current_release_id()
    assert "dinov2" in card["preprocessing"]["backbone"]


def test_a_table_says_below_it_how_a_variant_differs(demo_store):
    first = results(demo_store, "markdown").split("###")[1].replace("\\", "")
    assert first.count("| phytocount | cpu (1) |") == 4
    assert first.strip().endswith("(1) 40 steps.")


def test_the_benchmark_follows_from_the_predictions(demo_store):
    sql = """
        SELECT avg(abs(predicted - count)) - any_value(mae)
        FROM predictions JOIN samples USING (record_id) JOIN benchmark USING (model, split, shots)
        GROUP BY model, split, shots"""
    assert [gap for (gap,) in query_catalogue(demo_store, sql)[1]] == pytest.approx([0] * 8)


def test_nearest_exemplars_on_the_map_share_a_taxon(demo_store):
    sql = """
        SELECT avg(is_same_taxon::INT), count(*) FROM (
            SELECT arg_min(a.taxon = b.taxon, (a.map_x - b.map_x) ^ 2 + (a.map_y - b.map_y) ^ 2)
            FROM exemplar_map AS a JOIN exemplar_map AS b ON a.record_id <> b.record_id
            GROUP BY a.record_id
        ) AS nearest(is_same_taxon)"""
    [(same_taxon_fraction, exemplars)] = query_catalogue(demo_store, sql)[1]
    assert same_taxon_fraction > 0.7
    assert exemplars > 100


def test_sql_prints_csv_and_only_reads(demo):
    result = run_cli("sql", "SELECT count(DISTINCT scale) AS n FROM samples", cwd=demo)
    assert result.stdout == "n\n3\n"
    for invalid_sql in ("DROP VIEW samples", "COPY samples TO 'x.csv'", "SELECT * FROM smaples"):
        result = run_cli("sql", invalid_sql, "-p", demo)
        assert (result.returncode, result.stderr[:6]) == (2, "Error:")


def test_the_report_stands_alone_in_a_browser(demo_store, browser):
    page, requested = browser.new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(demo_store.report_path.as_uri())
    assert [url for url in requested if not url.startswith("data:")] == [
        demo_store.report_path.as_uri()
    ]
    assert "generated" in page.locator(".note").first.inner_text()
    assert page.locator("#benchmark table").first.locator("tbody tr").count() == 8
    assert page.locator("figure img").count() >= 12
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_demo_rejects_a_non_empty_directory(tmp_path):
    write_file(tmp_path / "phytoset.yaml", "name: mine")
    assert run_cli("demo", tmp_path).returncode == 2
    assert [path.name for path in tmp_path.iterdir()] == ["phytoset.yaml"]


def test_a_failed_download_says_how_to_use_a_local_copy(demo, tmp_path):
    result = run_cli("demo", demo, HF_HOME=str(tmp_path), HF_HUB_OFFLINE="1")
    assert result.returncode == 2
    assert "PHYTOSET_WEIGHTS" in result.stderr
