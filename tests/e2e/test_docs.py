"""The manual's examples work as they are printed."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from dagster._config import validate_config
from dagster._core.instance.config import dagster_instance_config_schema
from phytoset.pipelines.cli import app
from ruamel.yaml import YAML
from support.factories import REPOSITORY_ROOT, write_file

from phytoset.demo.project import write_demo
from phytoset.project import ProjectSettings

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
TUTORIAL = REPOSITORY_ROOT / "docs/tutorial.md"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def find_code_blocks(page, *languages):
    fenced = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for language, text in fenced if language in languages]


def collect_examples(language):
    return [
        pytest.param(text, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, text in enumerate(find_code_blocks(page, language))
    ]


def run_command(directory, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        command, cwd=directory, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The tutorial's project, and all that its commands printed."""
    directory = tmp_path_factory.mktemp("tutorial")
    write_demo(directory / "demo")
    return directory / "orchard", run_command(
        directory, "bash", "-ec", "".join(find_code_blocks(TUTORIAL, "sh"))
    )


def test_the_tutorial_prints_what_it_shows(tutorial):
    project, printed = tutorial
    assert [expected in printed for expected in find_code_blocks(TUTORIAL, "text")] == [True, True]
    assert len(list(project.glob("dataset/images/*/*"))) == 11
    assert len(list(project.glob("counted/*.counted.jpg"))) == 11


def test_every_kind_of_example_is_found():
    assert len(collect_examples("python")) >= 8
    assert len(collect_examples("yaml")) >= 10


@pytest.mark.parametrize("example", collect_examples("python"))
def test_a_python_example_runs_alone_in_the_tutorials_project(tutorial, example):
    project, _ = tutorial
    image = project / "../demo/data/apple-orchard/images/img00.jpg"
    write_file(project / "flight/0001.jpg", image.read_bytes())
    write_file(
        project / "example.py", example.replace('"wfo"', '"../demo/checklist.csv"')
    )  # offline
    # F821 finds a missing import in a function that the example defines and does not call.
    run_command(project, "ruff", "check", "--isolated", "--select", "F821", "example.py")
    run_command(project, "python", "example.py")


@each_page
def test_commands_and_their_options_exist(page):
    commands = typer.main.get_command(app).commands
    script = "".join(find_code_blocks(page, "sh", "console")).replace("\\\n", "")
    for line in re.findall(r"^(?:\$ )?phytoset (.*)", script, re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        valid_options = {option for parameter in commands[name].params for option in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= valid_options, line


@pytest.mark.parametrize("example", collect_examples("yaml"))
def test_a_settings_example_is_valid(example):
    content = YAML(typ="safe").load(example)
    if "storage" in content:  # an excerpt of dagster.yaml
        assert not validate_config(dagster_instance_config_schema(), content).errors
    else:
        assert ProjectSettings.model_validate(content).model_fields_set == content.keys()


@each_page
def test_link_targets_exist(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
