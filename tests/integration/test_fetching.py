"""Archives, URLs, plug-ins and limits."""

import hashlib
import io
import os
import tarfile

import pytest
from support.factories import (
    REPOSITORY_ROOT,
    get_counts_by_file,
    get_rejection_reasons,
    read_source_tables,
    write_file,
    write_random_image,
)
from support.source_loading import (
    isolated_user_cache,  # noqa: F401
    load_source,
)
from support.tool_exports import create_zip, format_cvat_points, format_cvat_xml
from werkzeug import Response

from phytoset.errors import InputError
from phytoset.sources.formats import get_reader_version
from phytoset.sources.survey import survey

MAIZE = {"taxon": "Zea mays", "organ": "seed"}


@pytest.fixture
def export(tmp_path):
    return {
        "images/a.png": write_random_image(tmp_path / "photos/a.png").read_bytes(),
        "annotations.xml": format_cvat_xml(
            ("a.png", format_cvat_points([(1, 1), (9, 9)]))
        ).encode(),
    }


def create_tar(path, files, links=()):
    with tarfile.open(path, "w:gz") as archive:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("pack", [create_zip, create_tar])
def test_a_url_is_resumed_and_extracted_once(tmp_path, export, pack, httpserver, monkeypatch):
    monkeypatch.setattr("phytoset.download.BACKOFF_SECONDS", 0)
    content = pack(tmp_path / "packed", {f"v1/{n}": c for n, c in export.items()}).read_bytes()
    headers = {"Content-Length": len(content)}
    truncated = Response(iter([content[: len(content) // 2]]), headers=headers)
    for response in (Response(status=500), truncated, Response(content)):
        httpserver.expect_ordered_request("/files/7").respond_with_response(response)
    keys = {"url": httpserver.url_for("/files/7"), "sha256": hashlib.sha256(content).hexdigest()}
    for path, image in ((".", "v1/images/a.png"), ("v1", "images/a.png")):
        tables = load_source(tmp_path, format="cvat", path=path, **keys, **MAIZE)
        assert get_counts_by_file(tables) == {image: 2}
    assert len(httpserver.log) == 3


def test_a_hub_dataset_is_downloaded_with_its_archives_unpacked(
    tmp_path, export, httpserver, monkeypatch
):
    content, commit = create_zip(tmp_path / "all.zip", export).read_bytes(), "1" * 40
    info = {"id": "lab/seeds", "sha": commit, "siblings": [{"rfilename": "all.zip"}]}
    tree = [{"type": "file", "path": "all.zip", "size": len(content), "oid": "2" * 40}]
    httpserver.no_handler_status_code = 404
    httpserver.expect_request("/api/datasets/lab/seeds/revision/v1").respond_with_json(info)
    httpserver.expect_request(f"/api/datasets/lab/seeds/tree/{commit}").respond_with_json(tree)
    httpserver.expect_request(f"/datasets/lab/seeds/resolve/{commit}/all.zip").respond_with_data(
        content, headers={"X-Repo-Commit": commit, "ETag": "2" * 40}
    )
    endpoint = httpserver.url_for("").rstrip("/")
    constants = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_ETAG_TIMEOUT": 10,  # The environment may set a value that sockets refuse.
    }
    for name, value in constants.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    tables = load_source(tmp_path, format="cvat", url="hf://datasets/lab/seeds@v1", **MAIZE)
    assert get_counts_by_file(tables) == {"images/a.png": 2}
    with pytest.raises(InputError, match="lab/gone could not be downloaded"):
        load_source(tmp_path, format="cvat", url="hf://datasets/lab/gone", **MAIZE)


def test_a_cvat_zip_may_include_or_omit_its_images(tmp_path, export):
    create_zip(tmp_path / "full.zip", export)
    create_zip(tmp_path / "bare.zip", {"annotations.xml": export["annotations.xml"]})
    assert get_counts_by_file(load_source(tmp_path, format="cvat", path="full.zip", **MAIZE)) == {
        "images/a.png": 2
    }
    tables = load_source(tmp_path, format="cvat", path="photos", labels="../bare.zip", **MAIZE)
    assert get_counts_by_file(tables) == {"a.png": 2}


@pytest.mark.parametrize("pack", [create_zip, create_tar])
@pytest.mark.parametrize("name", ["../out.txt", "a\\..\\..\\out.txt", "{}/out.txt", "C:out.txt"])
def test_no_entry_of_an_archive_leads_outside(tmp_path, pack, name):
    pack(tmp_path / "a.tgz", {name.format(tmp_path): b"x"})
    with pytest.raises(InputError, match="leads outside"):
        load_source(tmp_path, format="cvat", path="a.tgz", **MAIZE)
    assert not list(tmp_path.rglob("out.txt"))


def test_links_in_an_archive_are_skipped(tmp_path, export):
    links = [("images", str(tmp_path / "photos")), ("b.png", str(tmp_path / "photos/a.png"))]
    create_tar(tmp_path / "a.tar.gz", {**export, "images/new.txt": b"x"}, links)
    tables = load_source(tmp_path, format="cvat", path="a.tar.gz", **MAIZE)
    assert "b.png" not in tables["files"]["file"].tolist()
    assert not (tmp_path / "photos/new.txt").exists()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: create_zip(path, {"zeros.txt": bytes(9_000_000)}), "over 200 times its size"),
        (lambda path: write_file(path, b"PK\3\4 cut short"), "cannot be unpacked"),
    ],
)
def test_a_decompression_bomb_or_damaged_archive_is_refused(tmp_path, monkeypatch, make, message):
    monkeypatch.setattr("phytoset.sources.archives.RATIO_EXEMPT_BYTES", 1000)
    make(tmp_path / "a.zip")
    with pytest.raises(InputError, match=message):
        load_source(tmp_path, format="cvat", path="a.zip", **MAIZE)


def test_each_bad_file_is_one_rejection_and_reading_continues(tmp_path):
    document = {"shapes": [{"label": "seed", "points": [[1, 1]]}]}
    for name in ("10.00\u202fAM é", "deep", "huge", "empty"):
        write_random_image(tmp_path / f"{name}.PNG", format="PNG")
        write_file(tmp_path / f"{name}.json", document)
    write_file(tmp_path / "deep.json", "[" * 100_000)
    write_file(tmp_path / "empty.PNG", b"")
    os.truncate(tmp_path / "huge.PNG", 3 << 30)
    write_random_image(tmp_path / os.fsdecode(b"caf\xe9.png"))
    tables = read_source_tables(tmp_path, "labelme")
    assert get_counts_by_file(tables) == {"10.00\u202fAM é.PNG": 1}
    assert get_rejection_reasons(tables) == {
        "caf\\udce9.png": "unreadable-file",
        "deep.PNG": "unreadable-labels",
        "empty.PNG": "unreadable-image",
        "huge.PNG": "too-large",
    }


def test_expanding_entities_are_refused(tmp_path):
    write_random_image(tmp_path / "a.png")
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    write_file(
        tmp_path / "a.xml",
        f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><annotation>&e9;</annotation>',
    )
    with pytest.raises(InputError, match=r"a\.xml is not valid voc"):
        read_source_tables(tmp_path, "voc")


def test_a_plain_directory_is_surveyed_with_no_counts(tmp_path):
    write_random_image(tmp_path / "Day one/a.png")
    write_random_image(tmp_path / "test/b.png")
    records = survey(tmp_path, tmp_path / ".cache")["records"]
    assert records["source_split"].fillna("").tolist() == ["", "test"]
    assert records[["name", "organ", "count"]].isna().all(axis=None)


def test_the_plug_in_of_the_docs_reads_its_own_format(tmp_path, monkeypatch):
    example = (
        (REPOSITORY_ROOT / "docs/sources.md").read_text().split("```python\n# dot_reader.py")[1]
    )
    write_file(tmp_path / "site/dot_reader.py", example.partition("```")[0])
    write_file(tmp_path / "site/dots-1.dist-info/METADATA", "Name: dots\nVersion: 1\n")
    points = "[phytoset.readers]\ndots = dot_reader:read\n"
    write_file(tmp_path / "site/dots-1.dist-info/entry_points.txt", points)
    monkeypatch.syspath_prepend(tmp_path / "site")
    write_random_image(tmp_path / "data/a.png")
    write_file(tmp_path / "data/a.dots", "1 2\n30 40\n")
    assert get_counts_by_file(load_source(tmp_path / "data", format="dots", **MAIZE)) == {
        "a.png": 2
    }
    before = get_reader_version("dots")
    write_file(tmp_path / "site/dot_reader.py", "")
    assert get_reader_version("dots") != before
