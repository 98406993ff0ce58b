"""The commands `split` and `vote`."""

import io

import pandas as pd
from support.factories import run_cli, write_file


def test_split_command_groups_genus_spellings(tmp_path):
    names = ["Malus pumila", "malus_fusca", "× Malus alba", "Zea mays", "Vitis alba", "Ilex opaca"]
    rows = "".join(f"{name};{'Fruits' if n else 'fruit'};;10;{n}\n" for n, name in enumerate(names))
    result = run_cli(
        "split", write_file(tmp_path / "u.csv", f"Species;organ;scale;images;points\n{rows}")
    )
    table = pd.read_csv(io.StringIO(result.stdout))
    assert table["species"].tolist() == names
    assert (table["split"][:3].nunique(), table["split"].nunique()) == (1, 3)
    assert "proven optimal" in result.stderr


def test_split_command_keeps_all_columns(tmp_path):
    lines = ["Plot ID,species,organ,images,points", "007,Zea mays,seed,70,700"]
    lines += ["NA,Poa annua,seed,10,100", "p3,Acer rubrum,seed,20,200"]
    result = run_cli("split", write_file(tmp_path / "units.csv", "\n".join(lines)))
    columns = ["split", "train", "val", "test"]
    assert result.stdout.splitlines() == [f"{a},{b}" for a, b in zip(lines, columns, strict=True)]


def test_vote_command_prints_labels_and_method(tmp_path):
    path = write_file(tmp_path / "v.csv", "Observation;User;Label\n007;u;a\n007;v;a\n007;w;a\n")
    result = run_cli("vote", path)
    header, row = result.stdout.splitlines()
    assert header == "observation,label,valid,confidence,agreement"
    assert row.startswith("007,a,True,2.2258")
    assert "Method: plantnet" in result.stderr
