import csv
import io
import tracemalloc

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from support.factories import read_source_tables, write_file, write_random_image

from phytoset.errors import InputError
from phytoset.tabular import (
    parse_numbers,
    parse_times,
    read_all_columns,
    read_column,
    read_json,
    read_original_table,
    read_table,
)
from phytoset.votes import read_votes

CLEAN_CSV = "name,size\nMalus × domestica,1.5\nIsoëtes,20\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV.encode(),
        CLEAN_CSV.encode("utf-8-sig"),
        CLEAN_CSV.encode("cp1252"),
        CLEAN_CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN_CSV.replace(",", ";").replace(".", ",").encode(),
        ("My plants, 2026\n\n" + CLEAN_CSV.replace("name,size", " NAME , Size") + ",\n\n").encode(),
        CLEAN_CSV.replace("\n", ",,\r").encode(),
    ],
)
def test_encodings_and_dialects_give_the_same_table(tmp_path, content):
    path = write_file(tmp_path / "a.csv", content)
    table = read_table(path, ["name", "size"])
    assert table["name"].tolist() == ["Malus × domestica", "Isoëtes"]
    assert parse_numbers(path, table["size"]).tolist() == [1.5, 20]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("name,weight\na,1", "no column 'size'"),
        ("name,size,Size\na,1,2", "two columns"),
        ("name,size\na,1\nb,1,5", "row 3 has more cells"),
        ("name;size\na;1,234", "row 2: size '1,234' is ambiguous"),
        ("name,size\na,big", "row 2: size 'big' is not a number"),
        ('name,size\na,1\n"b,2\nc,3\n', "row 3: a cell opens a quotation mark"),
        ('name,size\na,1\nb,"2', "row 3: a cell opens a quotation mark"),
        ('name,size\n"a,1\nb,2\n"c",3\n', "row 2: a cell opens a quotation mark"),
        ('name,size,note\na,1,"x\nb,2,y\nc,3,12"\n', "row 2: a cell opens a quotation mark"),
        ('"name"\t"size"\n"a\t1\n"b"\t2\n', "row 2: a cell opens a quotation mark"),
        ("name;size\na;1,5\nb;2.5\nc;1,120", "row 4: size '1,120' is ambiguous"),
        ("name;size\na;1,12,0", "row 2: size '1,12,0' is not a number"),
        ("name;size\na;12 5", "row 2: size '12 5' is not a number"),
    ],
)
def test_invalid_table_error_names_file_and_cause(tmp_path, content, message):
    path = write_file(tmp_path / "a.csv", content)
    with pytest.raises(InputError, match=f"a.csv.*{message}"):
        parse_numbers(path, read_table(path, ["name", "size"])["size"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_encoding_detection_covers_the_whole_file(tmp_path, encoding):
    path = write_file(
        tmp_path / "a.csv", ("name\n" + "Poa\n" * 50_000 + "Isoëtes\n").encode(encoding)
    )
    assert read_table(path, ["name"])["name"].unique().tolist() == ["Poa", "Isoëtes"]


def test_short_utf8_file_is_detected(tmp_path):
    path = write_file(tmp_path / "v.csv", "observation,user,label\n1,a,水稻\n2,a,番茄\n")
    assert read_votes(path)["label"].tolist() == ["水稻", "番茄"]


IDENTIFIERS = ["NA", "N/A", "#N/A", "NULL", "\\N", "None", "null", "nan", "-", "007", "7"]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize("column", ["site", "observation"])
def test_group_identifiers_stay_text(tmp_path, suffix, column):
    files = [
        write_random_image(tmp_path / f"{index:02}.png", seed=index).name
        for index in range(len(IDENTIFIERS))
    ]
    table = pd.DataFrame({"image": files, "species": "Poa", column: IDENTIFIERS, "rating": "NA"})
    getattr(table, f"to_{suffix.replace('xlsx', 'excel')}")(tmp_path / f"t.{suffix}", index=False)
    records = read_source_tables(tmp_path, "table", group="site" if column == "site" else None)[
        "records"
    ]
    assert records["group_id"].tolist() == [f"lab/{name}" for name in IDENTIFIERS]
    assert records["rating"].isna().all()


@pytest.mark.parametrize("format", ["points", "table"])
def test_class_and_image_identifiers_stay_text(tmp_path, format):
    write_random_image(tmp_path / "NA.png", seed=0)
    rows = "".join(f"NA,{name},{5 + 7 * index},9\n" for index, name in enumerate(IDENTIFIERS))
    write_file(tmp_path / "t.csv", f"image,class,x,y\n{rows}NA,NA,NA,NA\n")
    instances = read_source_tables(tmp_path, format, classes=["NA", "007"])["instances"]
    assert instances["object_class"].tolist() == ["NA", "007"]


def test_yolo_class_names_stay_text(tmp_path):
    write_random_image(tmp_path / "images/a.png", seed=0)
    write_file(tmp_path / "labels/a.txt", "0 0.2 0.2 0.1 0.1\n1 0.5 0.5 0.1 0.1\n")
    write_file(tmp_path / "data.yaml", "names: [null, 007]\n")
    instances = read_source_tables(tmp_path, "yolo", classes=["null", "007"])["instances"]
    assert instances["object_class"].tolist() == ["null", "007"]


def test_marker_is_missing_where_another_row_names_the_group(tmp_path):
    write_random_image(tmp_path / "a.png", seed=0)
    write_file(tmp_path / "t.csv", "image,site,x,y\na.png,NA,5,5\na.png,EU,20,20\n")
    assert read_source_tables(tmp_path, "table", group="site")["records"]["group_id"].tolist() == [
        "lab/EU"
    ]


def test_all_columns_are_read_under_normalised_headers(tmp_path):
    table = read_all_columns(write_file(tmp_path / "a.csv", "File,,My note\na,b,NA\n"), ["file"])
    assert table.to_dict("index") == {2: {"file": "a", "column_2": "b", "my_note": "NA"}}


@pytest.mark.parametrize(
    ("label", "encoding"),
    [
        ("Dąb szypułkowy", "cp1250"),
        ("Růže šípková", "cp1250"),
        ("Chêne pédonculé", "cp1252"),
        ("Rødgran", "cp1252"),
        ("Дуб черешчатый", "cp1251"),
        ("水稻和番茄", "gbk"),
        ("トマト", "cp932"),
    ],
)
def test_code_page_is_detected_and_reported(tmp_path, caplog, label, encoding):
    path = write_file(tmp_path / "a.csv", f"user;label\nana;{label}\n".encode(encoding))
    assert read_table(path, ["label"])["label"].tolist() == [label]
    assert "save it as UTF-8" in caplog.text


@pytest.mark.parametrize(
    "localities",
    [['"Old Mill', "Park", "Road"], ['"Old', "Park", 'Pipe 12"'], ['"Old" Mill', "Park", '"Road']],
)
def test_unbalanced_quote_in_tsv_is_text(tmp_path, localities):
    rows = "".join(f"{index}\t{text}\t2021\n" for index, text in enumerate(localities))
    table = read_table(write_file(tmp_path / "a.csv", "id\tsite\tyear\n" + rows), ["site", "year"])
    assert table.to_dict("list") == {"site": localities, "year": ["2021"] * 3}


@given(
    cells=st.lists(st.text('ab ,;\t"\né', max_size=8), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_valid_csv_round_trips(tmp_path_factory, cells, separator, quoting):
    buffer = io.StringIO()
    rows = [["id", "note", "a", "b", "c"], *([1, cell, 2, 3, 4] for cell in cells)]
    csv.writer(buffer, delimiter=separator, quoting=quoting).writerows(rows)
    path = write_file(tmp_path_factory.mktemp("csv") / "a.csv", buffer.getvalue().encode())
    assert read_table(path, ["id", "note"])["note"].fillna("").tolist() == [
        cell.strip() for cell in cells
    ]


@pytest.mark.parametrize("cell_reference", ["XFD1", "XFD30", "C5000"])
def test_distant_workbook_cell_takes_little_memory(tmp_path, cell_reference):
    workbook = Workbook()
    for row in [["name", "size"], *[["Poa", 1.5]] * 1000]:
        workbook.active.append(row)
    workbook.active[cell_reference] = " "
    workbook.save(tmp_path / "a.xlsx")
    tracemalloc.start()
    table = read_all_columns(tmp_path / "a.xlsx", ["name"])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert table["size"].tolist() == ["1.5"] * 1000
    assert peak_bytes < 30_000_000  # Padding every row to column XFD takes 130 MB.


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,120.5", "3"], [1120.5, 3]),
        (["1.120,5", "2.000"], [1120.5, 2000]),
        (["1,120", "3.5"], [1120, 3.5]),
        (["1,120", "3,5"], [1.12, 3.5]),
        (["1,120", "2,000,000"], [1120, 2e6]),
        (["1.120", "7"], [1.12, 7]),
        (["1 120,5", "1\u202f000", "1'000"], [1120.5, 1000, 1000]),
        (["\u22122.5", "1e3", "+4", "0,125"], [-2.5, 1000, 4, 0.125]),
    ],
)
def test_numbers_follow_the_column_convention(cells, expected):
    assert parse_numbers("a.csv", pd.Series(cells, dtype="str")).tolist() == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["3 May 2026", "13 May 2026"],
        ["May 3, 2026 2:30 PM", "Wednesday, 13 May 2026"],
        ["3-May-26", "13-May-26"],
        ["03/05/2026", "13/05/2026 08:00"],
        ["5/3/2026", "5/13/2026"],
        ["3.5.2026", "2026/05/13"],
        ["2026-05-03T14:30:00Z", "2026-05-13 01:00"],
    ],
)
def test_unambiguous_dates_are_parsed(cells):
    times = parse_times("a.csv", pd.Series(cells, dtype="str"))
    assert times.dt.strftime("%F").tolist() == ["2026-05-03", "2026-05-13"]


@pytest.mark.parametrize(
    "cells", [["03/05/2026"], ["13/05/2026", "05/13/2026"], ["13/05/26"], ["14:30"], ["3 May"]]
)
def test_ambiguous_dates_are_rejected(cells):
    with pytest.raises(InputError, match=f"row 0: the time '{cells[0]}'.*several ways"):
        parse_times("a.csv", pd.Series(cells, dtype="str", name="time"))


def test_single_column_keeps_interior_blank_rows(tmp_path):
    path = write_file(tmp_path / "a.csv", 'name\nZea mays\nNA\n""\n\nPoa annua\n\n')
    assert read_column(path, "name").fillna("").tolist() == ["Zea mays", "NA", "", "", "Poa annua"]


def test_comma_in_single_column_is_text(tmp_path):
    path = write_file(tmp_path / "a.txt", 'name\nPoa annua L., 1753\n"Zea mays L., 1753"\n')
    assert read_column(path, "name").tolist() == ["Poa annua L., 1753", "Zea mays L., 1753"]


def test_original_table_keeps_headers_and_markers(tmp_path):
    path = write_file(tmp_path / "a.csv", "Plot ID,Species,Note,Note\n007,Poa,NA,b\n")
    table = read_original_table(path, ["species"])
    assert list(table) == ["Plot ID", "Species", "Note", "Note"]
    assert table.loc[2].tolist() == ["007", "Poa", "NA", "b"]


def test_deeply_nested_json_is_a_value_error(tmp_path):
    with pytest.raises(ValueError, match="nested too deeply"):
        read_json(write_file(tmp_path / "a.json", "[" * 200_000 + "]" * 200_000))
