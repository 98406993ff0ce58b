import pytest
from support.factories import write_file

from phytoset.errors import InputError
from phytoset.project import load_project

VALID_PROJECT = """\
sources:
  lab:
    format: yolo
    path: data
    taxon: Zea mays
    organ: Kernels
"""


@pytest.fixture
def write_project(tmp_path):
    (tmp_path / "data").mkdir()
    return lambda text: write_file(tmp_path / "phytoset.yaml", text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no sources yet.*phytoset add"),
        ("- a list", "expected lines of `key: value`"),
        (VALID_PROJECT + "  lab: {}", "line 7.*duplicate key"),
        (VALID_PROJECT + "\tname: x", "line 7"),
        (VALID_PROJECT + "qualty: {}", "Did you mean 'quality'"),
        (VALID_PROJECT + "quality: {min_instances: -1}", "quality.min_instances.*not -1"),
        (VALID_PROJECT + "models: [phytocont]", "Did you mean 'phytocount'"),
        (
            VALID_PROJECT + "options: {constnt: {}}",
            "not listed in `models`. Did you mean 'constant'",
        ),
        (
            VALID_PROJECT + "options: {constant: {budget: smok}}",
            "options.constant.*Did you mean 'smoke'",
        ),
        (
            VALID_PROJECT + "models: [a]\noptions: {a: {method: countgd, promt: none}}",
            "mean 'prompt'",
        ),
        (
            VALID_PROJECT + "models: [loca]\noptions: {loca: {weights: a.pth}}",
            "a.pth does not exist",
        ),
        (VALID_PROJECT + "task: classification\noptions: {dinov2-head: {rate: 200}}", "than 100"),
        (VALID_PROJECT + "task: classification\noptions: {dinov2-head: {k: 3}}", "needs `loss"),
        (VALID_PROJECT + "options: {phytocount: {steps: '10'}}", "'steps'.*valid integer"),
        (VALID_PROJECT + "options: {phytocount: {steps: true}}", "'steps'.*valid integer"),
        (VALID_PROJECT + "models: loca\noptions: {loca: {checkpoint: a}}", "checkpoint.*not exist"),
        (VALID_PROJECT + "models: loca\noptions: {loca: {checkpoint: a, steps: 1}}", "Remove"),
        (VALID_PROJECT + "models: countgd\noptions: {countgd: {checkpoint: a}}", "no option"),
        (
            VALID_PROJECT + "task: classification\noptions: {dinov2-head: {loss: top-k}}",
            "smooth-top-k",
        ),
        (VALID_PROJECT + "splits: {ratios: {train: 7, val: 1, test: 1}}", "add up to 9"),
        (VALID_PROJECT + "taxonomy: {backbones: [flora.csv]}", "flora.csv does not exist"),
        (VALID_PROJECT + "    labels: nowhere/{id}.txt", "sources.lab.labels.*does not exist"),
        (VALID_PROJECT + "    images: ../photos", "must lie inside `path`"),
        (VALID_PROJECT.replace("Kernels", "frut"), "Did you mean 'fruit'"),
        (VALID_PROJECT.replace("    taxon: Zea mays\n", ""), "`taxon` is missing"),
        (VALID_PROJECT.replace("lab:", "../lab:"), "with letters, digits"),
    ],
)
def test_error_names_the_key_and_the_cause(write_project, text, message):
    with pytest.raises(InputError, match=message):
        load_project(write_project(text))


def test_utf_16_file_with_windows_paths_and_synonyms_loads(write_project):
    text = (
        VALID_PROJECT.replace("yolo", "YOLO").replace("data", ".\\data")
        + "    scale: Close range\n"
    )
    project = load_project(write_project(text.replace("\n", "\r\n").encode("utf-16")))
    source = project.settings.sources["lab"]
    assert (source.format, source.organ, source.scale) == ("yolo", "seed", "close-range")
    assert project.source_directories["lab"].is_dir()


def test_options_give_each_model_its_own_settings(write_project, tmp_path):
    write_file(tmp_path / "own/loca.safetensors", b"")
    models = "models: [LOCA, countgd-species]\nbudget: smoke\nseed: 3\n"
    options = "{loca: {weights: own/loca.safetensors}, countgd-species: %s}"
    prompted = "{method: CountGD, prompt: species, budget: paper}"
    project = load_project(write_project(f"{VALID_PROJECT}{models}options: {options % prompted}"))
    expected_options = {"weights": str(tmp_path / "own/loca.safetensors")}
    assert [project.get_model_config(name, "cpu") for name in project.settings.models] == [
        ("loca", "loca", "smoke", 3, expected_options),
        ("countgd-species", "countgd", "paper", 3, {"prompt": "species"}),
    ]
