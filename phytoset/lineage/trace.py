"""Tracing a source, a licence or an image forward, and a model's score backward."""

from phytoset.errors import InputError
from phytoset.lineage.images import find_image
from phytoset.schema.licenses import normalise_license
from phytoset.store import Store
from phytoset.store.catalogue import QueryResult, connect, fetch_rows, load_sql


def find_image_ids(store: Store, identifier: str) -> list[str]:
    """Return the ids of the images of the source, licence or image named `identifier`."""
    with connect(store) as catalogue:
        parameters = {"text": identifier, "license": normalise_license(identifier)}
        rows = catalogue.execute(load_sql("lineage/find_image_ids"), parameters).fetchall()
    if rows:
        return [image_id for (image_id,) in rows]
    try:
        return [file.image_id for file in find_image(store, identifier)[1] if file.image_id]
    except InputError as error:
        raise InputError(f"{error} No source or licence has that name either.") from None


def find_images_to_withdraw(store: Store, identifier: str) -> list[str]:
    """Return the ids of the source or image `identifier`. A similar image is never returned."""
    with connect(store) as catalogue:
        query = load_sql("lineage/source_images")
        rows = catalogue.execute(query, {"source": identifier}).fetchall()
    if rows:
        return [image_id for (image_id,) in rows]
    return [file.image_id for file in find_image(store, identifier, exact=True)[1] if file.image_id]


def trace(store: Store, identifier: str) -> QueryResult:
    """Return `kind, id, time, release_id, images, detail` for each release, model and export.

    Args:
        identifier: The source, licence or image that they contain.
    """
    parameters = {"images": find_image_ids(store, identifier)}
    with connect(store) as catalogue:
        return fetch_rows(catalogue, load_sql("lineage/trace"), parameters)


def trace_score_sources(
    store: Store, model: str, split: str, release: str | None = None
) -> QueryResult:
    """Return the source files behind the score of `model` on `split`, with the role of each."""
    with connect(store, release) as catalogue:
        parameters = {"model": model, "split": split}
        columns, rows = fetch_rows(catalogue, load_sql("lineage/score_sources"), parameters)
    if not rows:
        raise InputError(f"The model '{model}' has no score on {split}. Run `phytoset build`.")
    return columns, rows
