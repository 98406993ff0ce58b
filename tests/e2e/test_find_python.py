"""scripts/find-python.sh, which gives `make` its interpreter."""

import shutil
import subprocess
import sys

import pytest
from support.factories import REPOSITORY_ROOT

VERSION = (REPOSITORY_ROOT / ".python-version").read_text().strip()


@pytest.fixture
def bin_directory(tmp_path):
    """The only entry of PATH. Its `python3` is unusable, and it has no installer."""
    directory = tmp_path / "bin"
    directory.mkdir()
    (directory / "cat").symlink_to(shutil.which("cat"))
    (directory / "python3").symlink_to(shutil.which("false"))
    shutil.copy(REPOSITORY_ROOT / ".python-version", tmp_path)
    return directory


def find_python(bin_directory, **variables):
    return subprocess.run(
        [shutil.which("sh"), REPOSITORY_ROOT / "scripts/find-python.sh"],
        cwd=bin_directory.parent,
        env={"PATH": bin_directory, "HOME": bin_directory.parent, **variables},
        capture_output=True,
        text=True,
    )


def test_a_missing_interpreter_gives_one_line_of_advice(bin_directory):
    result = find_python(bin_directory)
    assert (result.returncode, result.stdout) == (1, "")
    [advice] = result.stderr.splitlines()
    assert f"Python {VERSION}: install" in advice


@pytest.mark.parametrize(
    "path", [f"bin/python{VERSION}", f".pyenv/versions/{VERSION}.2/bin/python"]
)
def test_an_installed_interpreter_is_found(bin_directory, path):
    interpreter = bin_directory.parent / path
    interpreter.parent.mkdir(parents=True, exist_ok=True)
    interpreter.symlink_to(sys.executable)
    result = find_python(bin_directory)
    assert (result.returncode, result.stdout) == (0, f"{interpreter}\n")


def test_an_interpreter_of_another_version_is_rejected(bin_directory):
    assert find_python(bin_directory, PYTHON=sys.executable).stdout == f"{sys.executable}\n"
    (bin_directory.parent / ".python-version").write_text("3.1\n")  # a prefix of the real version
    result = find_python(bin_directory, PYTHON=sys.executable)
    assert (result.returncode, result.stdout) == (1, "")
    [advice] = result.stderr.splitlines()
    assert f"PYTHON={sys.executable} is not Python 3.1 " in advice
