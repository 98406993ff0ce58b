"""Tables that list images by URL, fetched from a server on loopback."""

import time

import pytest
from support.factories import get_rejection_reasons, write_file, write_random_image
from support.source_loading import isolated_user_cache, load_source  # noqa: F401
from support.tool_exports import create_zip, get_rows

from phytoset.errors import InputError
from phytoset.sources import fetch_images

INATURALIST_HEADER = "id,user_login,user_name,license,url,image_url,scientific_name"


@pytest.fixture
def serve_photo(tmp_path, httpserver, monkeypatch):
    monkeypatch.setattr("phytoset.download.BACKOFF_SECONDS", 0)
    monkeypatch.setattr(fetch_images, "MIN_REQUEST_INTERVAL", 0)

    def serve(index):
        content = write_random_image(tmp_path / f"server/{index}.jpg", seed=index).read_bytes()
        httpserver.expect_request(f"/photos/{index}/medium.jpg").respond_with_data(content)
        return httpserver.url_for(f"/photos/{index}/medium.jpg")

    return serve


def test_inaturalist_photos_are_fetched_once_and_failures_again(tmp_path, httpserver, serve_photo):
    httpserver.expect_oneshot_request("/photos/2/medium.jpg").respond_with_data("", 404)
    rows = [
        f"1,user1,User One,CC-BY,page,{serve_photo(1)},Quercus rubra",
        f"2,user2,,,page,{serve_photo(2)},Bellis perennis",
        "3,user3,,CC0,page,,Bellis perennis",
    ]
    directory = write_file(tmp_path / "data/a.csv", "\n".join([INATURALIST_HEADER, *rows])).parent
    with pytest.raises(InputError, match="fetch: true"):
        load_source(directory, "inaturalist")
    tables = load_source(directory, "inaturalist", fetch=True)
    assert list(get_rejection_reasons(tables).values()) == ["missing-image"]
    for _ in range(2):
        tables = load_source(directory, "inaturalist", fetch=True)
    assert len(httpserver.log) == 3
    assert get_rows(tables["records"], "name", "license", "credit", "group_id") == [
        ["Quercus rubra", "CC-BY", "User One", "lab/1"],
        ["Bellis perennis", "All rights reserved", "user2", "lab/2"],
    ]


def test_inaturalist_photos_on_disk_are_matched_by_observation_id(tmp_path):
    write_random_image(tmp_path / "photos/17.jpg")
    row = "17,user1,,CC-BY,page,https://static.inaturalist.org/photos/5/medium.jpg,Quercus rubra"
    write_file(tmp_path / "a.csv", f"{INATURALIST_HEADER}\n{row}")
    records = load_source(tmp_path, "inaturalist")["records"]
    assert get_rows(records, "file", "license") == [["photos/17.jpg", "All rights reserved"]]


def test_gbif_images_have_their_own_licence_and_author(tmp_path, httpserver, serve_photo):
    occurrences = [
        "gbifID\tlicense\tlocality\tscientificName\tfamily",
        '1\tCC0_1_0\t"north slope\tQuercus rubra L.\tFagaceae',
        "2\tCC0_1_0\t\tZea mays L.\tPoaceae",
    ]
    media = [
        "gbifID\ttype\tidentifier\tcreator\tlicense\trightsHolder",
        f"1\tStillImage\t{serve_photo(1)}\tA\thttp://creativecommons.org/licenses/by/4.0/\t",
        f"1\t\t{serve_photo(2)}\t\t\tB",
        f"1\tSound\t{serve_photo(3)}\t\t\t",
        f"2\tStillImage\t{serve_photo(4)}\t\t\t",
    ]
    files = {"occurrence.txt": "\n".join(occurrences), "multimedia.txt": "\n".join(media)}
    archive = create_zip(tmp_path / "download.zip", files)
    keys = {"path": archive.name, "fetch": True, "only": {"taxa": "Fagaceae"}}
    records = load_source(tmp_path, format="gbif", **keys)["records"]
    assert sorted(get_rows(records, "credit", "license", "name", "group_id")) == [
        ["A", "CC-BY-4.0", "Quercus rubra L.", "lab/1"],
        ["B", "unknown", "Quercus rubra L.", "lab/1"],
    ]
    assert len(httpserver.log) == 2


def test_a_gbif_download_without_media_names_the_right_format(tmp_path):
    write_file(tmp_path / "occurrence.txt", "gbifID\tscientificName\n1\tZea mays")
    with pytest.raises(InputError, match="Darwin Core Archive"):
        load_source(tmp_path, "gbif")


def test_a_table_with_urls_alone_is_fetched(tmp_path, serve_photo):
    rows = "".join(f"{serve_photo(index)},Zea mays\n" for index in range(2))
    write_file(tmp_path / "data/photos.csv", f"image_url,species\n{rows}")
    assert len(load_source(tmp_path / "data", "table", fetch=True)["records"]) == 2


@pytest.mark.usefixtures("serve_photo")
def test_a_host_that_keeps_refusing_is_not_contacted_again(tmp_path, httpserver):
    row_count = 40
    for index in range(row_count):
        httpserver.expect_request(f"/{index}.jpg").respond_with_data("", 429)
    rows = "".join(f"{httpserver.url_for(f'/{i}.jpg')},Zea mays\n" for i in range(row_count))
    write_file(tmp_path / "data/photos.csv", f"image_url,species\n{rows}")
    with pytest.raises(InputError, match="none of its 0 images"):
        load_source(tmp_path / "data", "table", fetch=True)
    max_count = fetch_images.MAX_CONSECUTIVE_FAILURES + fetch_images.MAX_HOST_CONNECTIONS
    assert 0 < len({request.path for request, _ in httpserver.log}) <= max_count


def test_requests_to_one_host_are_spaced():
    limiter, start_times = fetch_images.HostLimiter(), [time.monotonic()]
    for _ in range(3):
        with limiter.acquire():
            start_times.append(time.monotonic())
    assert start_times[-1] - start_times[0] >= 2 * fetch_images.MIN_REQUEST_INTERVAL
