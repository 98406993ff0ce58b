"""The summary that a build logs when it ends."""

from typing import Any

from phytoset.progress import logger
from phytoset.store import Store
from phytoset.store.catalogue import connect, load_sql

MAX_LISTED_NAMES = 10


def log_build_summary(store: Store, with_models: bool) -> None:
    """Log the current release's sizes, rejections and warnings, and `with_models` its scores."""
    with connect(store) as catalogue:

        def fetch_rows(query: str) -> list[tuple[Any, ...]]:
            return catalogue.execute(query).fetchall()

        [(protocol, shortfalls)] = fetch_rows(load_sql("statistics/protocol"))
        splits = fetch_rows(load_sql("statistics/splits"))
        sizes = ", ".join(f"{sample_count:,} {split}" for split, sample_count, *_ in splits)
        logger.info("\nSamples (%s): %s", protocol, sizes)
        if rejections := fetch_rows(load_sql("statistics/rejections")):
            logger.info("Left out: %s", ", ".join(f"{row[2]:,} {row[1]}" for row in rejections))
        for row in fetch_rows(load_sql("statistics/ignored_inputs")):
            logger.info("Ignored in '%s', %s: %d, such as %s", *row)
        names = fetch_rows(load_sql("statistics/doubtful_names"))
        for name, status, accepted_name, candidates in names[:MAX_LISTED_NAMES]:
            resolution = f": {accepted_name}" if accepted_name else ""
            hint = f" Candidates: {candidates}." if candidates else ""
            logger.warning("Name '%s' is %s%s.%s", name, status, resolution, hint)
        for method, reason in catalogue.table("election").fetchall():
            logger.info("Votes were aggregated by %s: %s.", method, reason)
        if queue_length := len(catalogue.table("review_queue").fetchall()):
            logger.info("To review: %d, in %s and review.csv", queue_length, store.review_page_path)
        for leak in fetch_rows(load_sql("statistics/leaks")):
            finding, split, image_count, detail = leak
            logger.warning(
                "The published split has a %s: %d %s images; %s.",
                finding,
                image_count,
                split,
                detail,
            )
        if shortfalls:
            logger.warning(
                "There are too few units to meet every split constraint: %s.", "; ".join(shortfalls)
            )
        if with_models:
            for (line,) in fetch_rows(load_sql("statistics/score_summary")):
                logger.info("%s", line)
            logger.info("Report: %s", store.report_path)
