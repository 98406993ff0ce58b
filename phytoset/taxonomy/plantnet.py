"""Identifying unlabelled images with the Pl@ntNet API. Every response is cached."""

import io
import json
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import requests

from phytoset.download import REQUEST_TIMEOUT, describe_request_error
from phytoset.errors import InputError
from phytoset.files import hash_values, read_json, write_json
from phytoset.images import DECODE_ERRORS, decode_image
from phytoset.progress import logger, track_progress

PLANTNET_VOTER = "plantnet"
API_KEY_VARIABLE = "PLANTNET_API_KEY"
MAX_IMAGE_SIDE = 1280  # Pixels. The service downscales larger images to this.
_KEY_IN_URL = re.compile(r"(?<=api-key=)[^&\s'\"]+")


def find_unlabelled_images(
    records: pd.DataFrame, votes: pd.DataFrame, source_directories: Mapping[str, Path]
) -> dict[str, Path]:
    """Return the path, by image id, of each image with a record without name, category or vote."""
    voted_files = votes[["source", "file"]].drop_duplicates().assign(voted=True)
    is_unnamed = records["name"].isna() & records["category"].isna()
    rows = records[is_unnamed].merge(voted_files, how="left")
    unvoted_rows = rows.loc[rows["voted"].isna(), ["image_id", "source", "file"]].to_numpy()
    return {image_id: source_directories[source] / file for image_id, source, file in unvoted_rows}


def identify_images(
    images: Mapping[str, Path], url: str, response_directory: Path
) -> list[dict[str, Any]]:
    """Return a row of `model_votes` for each image, until the API quota is exhausted.

    Args:
        images: Paths by image id. A later call continues with those that have no response.
        url: The identification endpoint, whose last component names the flora.
        response_directory: The root of the response cache.
    """
    flora = url.rstrip("/").rpartition("/")[2]
    flora_directory = response_directory / PLANTNET_VOTER / hash_values(flora)
    cache_paths = {image: flora_directory / f"{image}.json" for image in sorted(images)}
    pending_ids = [image for image, file in cache_paths.items() if not file.exists()]
    progress = track_progress(pending_ids, len(pending_ids), "querying Pl@ntNet")
    for index, image in enumerate(progress):
        try:
            jpeg = _encode_jpeg(images[image])
        except DECODE_ERRORS:
            continue  # The quality stage rejects it.
        if response := _request_identification(url, jpeg):
            write_json(cache_paths[image], response)
        if not response or response.get("remainingIdentificationRequests") == 0:
            if remaining_count := len(pending_ids) - index - bool(response):
                logger.warning(
                    "Pl@ntNet's quota is exhausted. %d images remain for a later build.",
                    remaining_count,
                )
            break
    return [
        _parse_vote(image, read_json(file)) for image, file in cache_paths.items() if file.exists()
    ]


def _parse_vote(image: str, response: dict[str, Any]) -> dict[str, Any]:
    vote = {"image_id": image, "voter": PLANTNET_VOTER}
    if not response["results"]:
        return vote
    best_result = max(response["results"], key=lambda result: result["score"])
    return vote | {"name": best_result["species"]["scientificName"], "score": best_result["score"]}


def _encode_jpeg(path: Path) -> bytes:
    """Encode the upright pixels without metadata, so that no location or time is sent."""
    image = decode_image(path, MAX_IMAGE_SIDE)
    image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    image.info.clear()
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def _request_identification(url: str, jpeg: bytes) -> dict[str, Any] | None:
    """Return the response, or None if the quota is exhausted. A retry would use quota too."""
    if not (key := os.environ.get(API_KEY_VARIABLE, "").strip()):
        raise InputError(
            f"Pl@ntNet needs a key. Set {API_KEY_VARIABLE}, or remove plantnet from "
            "`taxonomy.services`."
        )
    for logger_name in ("urllib3.connectionpool", "urllib3.connection"):
        logging.getLogger(logger_name).addFilter(_redact_key)
    try:
        response = requests.post(
            url,
            params={"api-key": key},
            files={"images": ("image.jpg", jpeg, "image/jpeg")},
            data={"organs": "auto"},
            timeout=REQUEST_TIMEOUT,
            allow_redirects=False,
        )
        if response.status_code == requests.codes.too_many_requests:
            return None
        # A wrong URL also gives 404.
        is_not_found = response.status_code == requests.codes.not_found
        if is_not_found and "species not found" in response.text.lower():
            return {"results": []}
        response.raise_for_status()
        identification: dict[str, Any] = json.loads(response.text.replace(key, "hidden"))
        _parse_vote("", identification)
        return identification
    except requests.RequestException as error:
        cause = _KEY_IN_URL.sub("hidden", describe_request_error(error)).replace(key, "hidden")
    except ValueError, LookupError, TypeError:
        cause = "the response is not an identification"
    # Raised outside `except`, so that its context is not an error that contains the key.
    raise InputError(
        f"{url} identified nothing: {cause}. Earlier responses are cached. "
        f"Check {API_KEY_VARIABLE} and `taxonomy.addresses.plantnet`, and build again."
    )


def _redact_key(record: logging.LogRecord) -> bool:
    if _KEY_IN_URL.search(message := record.getMessage()):
        record.msg, record.args = _KEY_IN_URL.sub("hidden", message), ()
    return True
