import hashlib
import io
import json
import logging
import traceback
import zipfile
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from ruamel.yaml import YAML
from support.factories import (
    SHARED_DATA_DIRECTORY,
    requires_shared_data,
    run_cli,
    write_random_image,
    write_small_project,
)
from support.flora import FLORA_CSV, resolve_name
from support.http_server import serve_files
from werkzeug import Response

from phytoset.errors import InputError
from phytoset.schema import create_frame
from phytoset.store import Store
from phytoset.store.catalogue import query_catalogue
from phytoset.taxonomy import services
from phytoset.taxonomy.backbones import Backbone, open_backbones
from phytoset.taxonomy.plantnet import API_KEY_VARIABLE, find_unlabelled_images, identify_images
from phytoset.taxonomy.resolve import resolve_names
from phytoset.taxonomy.settings import Taxonomy
from phytoset.vocabulary import RANKS

RECORDINGS_DIRECTORY = SHARED_DATA_DIRECTORY / "taxonomy/api"
API_KEY = "2b10made+up/key"
NOT_FOUND_RESPONSE = 404, {"statusCode": 404, "error": "Not Found", "message": "Species not found"}


@pytest.fixture
def server(httpserver, monkeypatch):
    """Record each request's query in `queries`, and answer with `respond(query)`."""
    monkeypatch.setenv(API_KEY_VARIABLE, API_KEY)
    monkeypatch.setattr(services, "REQUEST_INTERVAL_SECONDS", 0)
    service = SimpleNamespace(url=httpserver.url_for("/all"), queries=[], respond=None)

    def handle_request(request):
        service.queries.append(request.args.to_dict())
        if (response := service.respond(request.args)) is None:
            raise ConnectionResetError  # The server then closes the connection.
        return Response(json.dumps(response[1]), response[0])

    httpserver.expect_request("/all").respond_with_handler(handle_request)
    return service


def respond_in_order(*responses):
    pending_responses = list(responses)
    return lambda _: pending_responses.pop(0)


def resolve_with_service(service, server, directory, names):
    settings = Taxonomy(services=[service], addresses={service: server.url})
    local = Backbone.from_usages("local", create_frame("given_taxa", [{"name": "Zea mays"}]))
    return resolve_names(
        names, [local], services=services.build_name_services(settings, directory)
    ).fillna("")


def create_identification(remaining_requests=9):
    species = {"scientificName": "Poa annua L."}
    return 200, {
        "results": [{"score": 0.8, "species": species}],
        "remainingIdentificationRequests": remaining_requests,
    }


def write_images(directory, count):
    return {
        f"id{index}": write_random_image(directory / f"{index}.png", seed=index)
        for index in range(count)
    }


@requires_shared_data
def test_gbif_is_queried_once_for_unmatched_names(server, tmp_path):
    recorded = {}
    for file in sorted((RECORDINGS_DIRECTORY / "gbif-v2").glob("*.yml")):
        for exchange in YAML(typ="safe").load(file)["http_interactions"]:
            name = parse_qs(urlsplit(exchange["request"]["uri"]).query).get("scientificName", [""])
            recorded.setdefault(name[0], json.loads(exchange["response"]["body"]["string"]))
    server.respond = lambda query: (200, recorded[query["scientificName"].removesuffix(" L.")])
    names = [
        "Zea mays",
        "Anastrophyllum minutum",
        "Helianthus annuus L.",
        "Calopteryx splendens",
        "Aves",
    ]
    taxa = resolve_with_service("gbif", server, tmp_path, names)
    assert taxa["species"].tolist() == [
        "Zea mays",
        "Sphenolobus minutus",
        "Helianthus annuus",
        "",
        "",
    ]
    assert taxa.loc[1, ["status", "phylum", "backbone_id"]].tolist() == [
        "synonym",
        "Marchantiophyta",
        "4277323",
    ]
    assert taxa["status"][4] == "unresolved"
    assert resolve_with_service("gbif", server, tmp_path, names).equals(taxa)
    assert len(server.queries) == 4


@requires_shared_data
def test_wfo_responses_follow_local_matching_rules(server, tmp_path):
    responses = json.loads((RECORDINGS_DIRECTORY / "wfo/rest-transcribed.json").read_bytes())
    server.respond = respond_in_order((200, responses[1]), (200, responses[2]))
    taxa = resolve_with_service("wfo", server, tmp_path, ["Quercus alvarezensis", "Zzzz"])
    assert taxa["accepted_name"].tolist() == ["Quercus obtusata", ""]
    server.respond = respond_in_order((200, responses[0]))
    oak = resolve_with_service("wfo", server, tmp_path, ["Quercus alba"]).loc[0, list(RANKS)]
    assert (
        "/".join(oak) == "Plantae/Tracheophyta/Magnoliopsida/Fagales/Fagaceae/Quercus/Quercus alba"
    )


def create_wfo_response(full_name=None, placement=None):
    placement = f"Code/Plantae/Pteridobiotina/Angiosperms/{placement}"
    match = full_name and {
        "wfo_id": full_name,
        "full_name_plain": full_name,
        "placement": placement,
    }
    return 200, {"error": False, "match": match, "candidates": []}


def create_gbif_match(name, accepted_name):
    ranks = {"KINGDOM": "Plantae", "FAMILY": "Pinaceae", "GENUS": accepted_name.split()[0]}
    return {
        "usage": {"key": name, "name": name, "rank": "SPECIES"},
        "acceptedUsage": {"key": accepted_name, "name": accepted_name, "rank": "SPECIES"},
        "classification": [{"rank": rank, "name": taxon} for rank, taxon in ranks.items()],
    }


def test_wfo_receives_varieties_with_authors(server, tmp_path):
    genus = "Brassicales/Brassicaceae/Brassica"
    placements = {
        "Brassica oleracea": f"{genus}/oleracea",
        "Brassica oleracea var. napobrassica L.": f"{genus}/napus$Brassica/oleracea/napobrassica",
    }
    server.respond = lambda query: create_wfo_response(
        query["input_string"] in placements and query["input_string"],
        placements.get(query["input_string"]),
    )
    names = ["Brassica oleracea var. napobrassica L.", "Brassica oleracea var. absens"]
    taxa = resolve_with_service("wfo", server, tmp_path, names)
    assert taxa["species"].tolist() == ["Brassica napus", "Brassica oleracea"]


def test_wfo_supertribe_is_not_the_genus(server, tmp_path):
    placement = "Poales/Poaceae/Pooideae/Triticodae/Triticeae/Triticinae/Triticum/aestivum"
    server.respond = lambda _: create_wfo_response("Triticum aestivum L.", placement)
    wheat = resolve_with_service("wfo", server, tmp_path, ["Triticum aestivum"]).iloc[0]
    assert (wheat["genus"], wheat["species"]) == ("Triticum", "Triticum aestivum")


@pytest.mark.parametrize(
    ("name", "match_type", "expected"),
    [
        ("Abies alba (Aiton) Michx.", "EXACT", ("synonym", "Picea glauca")),
        ("Abies alba (Aiton) Michx.", "NONE", ("synonym", "Picea glauca")),
        ("Abies alba Mill.", "EXACT", ("accepted", "Abies alba")),
        ("Abies alba", "EXACT", ("accepted", "Abies alba")),
    ],
)
def test_gbif_homonyms_are_chosen_by_local_rules(server, tmp_path, name, match_type, expected):
    alternative = create_gbif_match("Abies alba (Aiton) Michx.", "Picea glauca (Moench) Voss")
    response = create_gbif_match("Abies alba Mill.", "Abies alba Mill.")
    response["diagnostics"] = {"matchType": match_type, "alternatives": [alternative]}
    server.respond = lambda _: (200, response)
    taxon = resolve_with_service("gbif", server, tmp_path, [name]).iloc[0]
    assert (taxon["status"], taxon["species"]) == expected
    assert [(query["scientificName"], query["verbose"]) for query in server.queries] == [
        (name, "true")
    ]


@pytest.mark.parametrize("service", ["wfo", "gbif"])
@pytest.mark.parametrize("response", [(403, {}), (200, "<html>"), (200, {"error": True})])
def test_failed_request_raises_and_is_not_cached(server, tmp_path, service, response):
    server.respond = respond_in_order(response)
    with pytest.raises(InputError, match=f"'Poa annua'.*remove {service}"):
        resolve_with_service(service, server, tmp_path, ["Poa annua"])
    assert not list(tmp_path.rglob("*.json"))


@requires_shared_data
def test_plantnet_vote_is_the_top_result(server, tmp_path):
    response = json.loads(
        min((RECORDINGS_DIRECTORY / "plantnet").glob("single_raw_*")).read_bytes()
    )
    server.respond = respond_in_order((200, response), NOT_FOUND_RESPONSE)
    files = write_images(tmp_path, 2)
    name = "Richeria grandis Vahl"
    assert identify_images(files, server.url, tmp_path) == [
        {"image_id": "id0", "voter": "plantnet", "name": name, "score": 0.01268},
        {"image_id": "id1", "voter": "plantnet"},
    ]
    assert [query["api-key"] for query in server.queries] == [API_KEY, API_KEY]


def test_plantnet_stops_at_quota_and_cache_needs_no_key(server, tmp_path, monkeypatch):
    files = write_images(tmp_path, 3)
    server.respond = respond_in_order(
        create_identification(0), create_identification(), (429, {}), create_identification()
    )
    assert [len(identify_images(files, server.url, tmp_path)) for _ in range(3)] == [1, 2, 3]
    monkeypatch.delenv(API_KEY_VARIABLE)
    assert len(identify_images(files, server.url, tmp_path)) == 3
    assert len(server.queries) == 4
    with pytest.raises(InputError, match=API_KEY_VARIABLE):
        identify_images(write_images(tmp_path, 4), server.url, tmp_path)


@pytest.mark.parametrize(
    "failure", [(401, {"key": API_KEY}), (404, {"message": "Not Found"}), (200, {}), None]
)
def test_plantnet_key_is_redacted_in_logs_errors_and_files(server, tmp_path, caplog, failure):
    caplog.set_level(logging.DEBUG)
    caplog.handler.addFilter(lambda record: record.name != "werkzeug")  # The test server's log.
    echo = 200, create_identification()[1] | {"query": API_KEY}
    server.respond = respond_in_order(echo, failure)
    with pytest.raises(InputError, match="identified nothing") as raised:
        identify_images(write_images(tmp_path, 2), server.url, tmp_path)
    (cache_path,) = tmp_path.rglob("*.json")
    assert "api-key=hidden" in caplog.text
    assert raised.value.__context__ is None
    for text in (
        caplog.text,
        "".join(traceback.format_exception(raised.value)),
        cache_path.read_text(),
    ):
        assert API_KEY[:8] not in text


def test_only_unlabelled_images_are_sent(tmp_path):
    labels = {"bare": {}, "named": {"name": "Poa"}, "thing": {"category": "cars"}, "voted": {}}
    records = create_frame(
        "records", [{"source": "s", "file": f, "image_id": f, **r} for f, r in labels.items()]
    )
    votes = create_frame("votes", [{"source": "s", "file": "voted"}])
    assert find_unlabelled_images(records, votes, {"s": tmp_path}) == {"bare": tmp_path / "bare"}


def create_wfo_release(server, content):
    return {"url": f"{server.url}/wfo.zip", "checksum": f"md5:{hashlib.md5(content).hexdigest()}"}


@pytest.fixture
def wfo_zip(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("classification.csv", FLORA_CSV.replace(";", "\t"))
    return buffer.getvalue()


def test_wfo_is_downloaded_once_and_checked(wfo_zip):
    with serve_files({"/wfo.zip": wfo_zip}) as server:
        settings = Taxonomy(backbones="wfo", wfo_release=create_wfo_release(server, wfo_zip))
        assert settings.backbone_paths == []
        for _ in range(2):
            assert resolve_name("Aira pumila", open_backbones(settings)) == (
                "synonym",
                "Poa alpina",
            )
        assert len(server.paths) == 1
        with pytest.raises(InputError, match="checksum"):
            open_backbones(
                Taxonomy(backbones="wfo", wfo_release=create_wfo_release(server, b"another"))
            )


def test_build_uses_wfo_download_and_plantnet(server, tmp_path, wfo_zip):
    server.respond = lambda _: create_identification()
    with serve_files({"/wfo.zip": wfo_zip}) as files:
        taxonomy = {
            "backbones": ["wfo"],
            "wfo_release": create_wfo_release(files, wfo_zip) | {"version": "trial"},
            "services": ["plantnet"],
            "addresses": {"plantnet": server.url},
        }
        project = write_small_project(
            tmp_path, ["Poa alpina", "Aira pumila", "Zea mays"], taxonomy=taxonomy
        )
        settings = json.loads(project.read_text())
        settings["sources"]["zea"] |= {"taxon": None, "identify": True}
        project.write_text(json.dumps(settings))
        build_run = run_cli("build", "--until", "release", "-p", project)
    assert build_run.returncode == 0, build_run.stderr
    store = Store.open(tmp_path / ".phytoset")

    def fetch_rows(sql):
        return list(query_catalogue(store, sql)[1])

    assert fetch_rows("SELECT backbone, backbone_version FROM backbones") == [("wfo", "trial")]
    assert fetch_rows("SELECT name FROM model_votes") == [("Poa annua L.",)] * 4
    assert (
        fetch_rows("SELECT reason, taxon FROM review_queue") == [("too-few-votes", "Poa annua")] * 4
    )
    assert fetch_rows("SELECT species FROM taxa WHERE name = 'Poa annua L.'") == [("Poa annua",)]
    assert fetch_rows("SELECT name FROM merges") == [("Aira pumila",), ("Poa alpina",)]
    stored = b"".join(file.read_bytes() for file in store.root.rglob("*") if file.is_file())
    assert API_KEY[:8].encode() not in stored + build_run.stderr.encode()
