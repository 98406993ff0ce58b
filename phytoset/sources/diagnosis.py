"""Messages that name the likely cause of a source without records or without objects."""

from pathlib import Path

from phytoset.schema import Tables
from phytoset.sources.accounting import POSSIBLE_LABELS
from phytoset.sources.matching import NOT_ANNOTATED
from phytoset.sources.paths import is_archive
from phytoset.sources.settings import SourceSettings

# The repairs that remove objects.
_DROPPING_REPAIRS = ("zero-area-box", "outside-image", "speck")


def diagnose_missing_records(source: SourceSettings, root: Path, tables: Tables) -> str | None:
    """Return the cause and the remedy if the `tables` of the source in `root` have no record."""
    if len(tables["records"]):
        return None
    image_count = tables["files"]["width"].count()
    if not image_count and (archives := sorted(filter(is_archive, root.iterdir()))):
        return f"it holds no images. Unpack {archives[0].name} there, or set `path` to it."
    rejections = tables["rejections"][["file", "reason", "detail"]].to_numpy().tolist()
    causes = sorted(
        (reason == "missing-image", file, detail)
        for file, reason, detail in rejections
        if (reason, detail) != NOT_ANNOTATED
    )
    if causes and not causes[0][0]:
        # The file was found, so the settings are not the cause.
        _, file, detail = causes[0]
        return f"no image is usable. {detail if detail.startswith(file) else f'{file}: {detail}'}"
    examples = [(file, detail) for _, file, detail in causes]
    ignored = tables["ignored_inputs"]
    examples += (
        ignored.loc[ignored["rule"] == POSSIBLE_LABELS, ["file", "detail"]].to_numpy().tolist()
    )
    example = " For example, {}: {}".format(*examples[0]) if examples else ""
    return (
        f"none of its {image_count} images has usable {source.format} labels.{example} "
        "Check `format`, `path`, `images` and `labels`."
    )


def diagnose_missing_objects(source: SourceSettings, tables: Tables) -> str | None:
    """Return the likely cause if every count is 0 and no setting declares that."""
    counts = tables["records"]["count"].dropna()
    if counts.empty or counts.sum() or source.declares_empty_images:
        return None
    repairs, ignored = tables["repairs"], tables["ignored_inputs"]
    dropped = repairs[repairs["repair"].isin(_DROPPING_REPAIRS)]
    skipped = ignored[ignored["file"].isin(tables["records"]["label_file"])]
    rejections = tables["rejections"][tables["rejections"]["reason"] != NOT_ANNOTATED[0]]
    if len(dropped):
        cause = "Objects were dropped, as in {file}: {repair}, {detail}.".format(**dropped.iloc[0])
    elif len(skipped) or len(rejections):
        row = (skipped if len(skipped) else rejections).iloc[0]
        cause = f"Labels were skipped, as in {row['file']}: {row['detail']}"
    else:
        cause = "The labels may have been exported before they were saved, or in another format."
    return f"The {source.format} labels have no object in any usable image. {cause}"
