import io

import pandas as pd
from support import name_accuracy as name_accuracy
from support.backbones import CHECKLIST_CSV
from support.factories import run_cli, write_file
from support.flora import FLORA_CSV

from phytoset.vocabulary import RANKS


def test_resolve_prints_one_row_per_input_row(tmp_path):
    write_file(tmp_path / "flora.csv", FLORA_CSV)
    write_file(tmp_path / "list.csv", CHECKLIST_CSV)
    write_file(
        tmp_path / "names.csv", "Plot;Name\n1;Pyrus malus\n2;\n;\n3;Poa annua\n4;Pyrus malus\n"
    )
    write_file(tmp_path / "other.csv", "plant\nPoa annua\n")
    options = ["--backbone", "flora.csv", "--backbone", "list.csv"]
    successful_run, failed_run = (
        run_cli("resolve", file, *options, cwd=tmp_path, XDG_CACHE_HOME=str(tmp_path))
        for file in ("names.csv", "other.csv")
    )
    taxa = pd.read_csv(io.StringIO(successful_run.stdout), keep_default_na=False)
    assert list(taxa)[:11] == ["name", "status", "rank", "accepted_name", *RANKS]
    assert taxa["species"].tolist() == ["Malus domestica", "", "Poa annua", "Malus domestica"]
    assert failed_run.returncode == 2
    assert "other.csv has no column 'name'" in failed_run.stderr


def test_vote_maps_headers_with_the_column_option(tmp_path):
    write_file(tmp_path / "votes.csv", "Photo,user,Guess\na.jpg,ana,Poa\n")
    failed_run = run_cli("vote", "votes.csv", cwd=tmp_path)
    assert failed_run.returncode == 2
    assert "--column NAME=HEADER" in failed_run.stderr
    options = ["--column", "observation=Photo", "--column", "label=Guess"]
    assert "a.jpg,Poa" in run_cli("vote", "votes.csv", *options, cwd=tmp_path).stdout
