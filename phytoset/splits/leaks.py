"""Finding what val and test share with train, or with each other."""

import pandas as pd

from phytoset.schema import Tables, create_frame
from phytoset.splits.units import build_unit_names, find_overlapping_rows, get_scene_ids

MAX_EXAMPLES = 3


def report_leaks(samples: pd.DataFrame, ties: pd.DataFrame) -> Tables:
    """Return the table `leaks`. Only a published split, which is never changed, can have any."""
    if not samples["published"].any():
        return {"leaks": create_frame("leaks")}
    return {"leaks": summarise_leaks(find_leaks(samples, ties))}


def find_leaks(rows: pd.DataFrame, ties: pd.DataFrame) -> pd.DataFrame:
    """Return the leaking rows of val and test, once per `finding`; `shares` names the cause.

    `rows` has `file, split, image_id, group_id, organ, taxon, genus, species`; nulls match nothing.
    """
    rows = rows.reset_index(drop=True)
    scenes = get_scene_ids(rows["image_id"], ties)
    in_train = rows["split"] == "train"
    held_out = rows["split"].notna() & ~in_train
    keys = {
        "unit-leak": build_unit_names(rows, "species-organ"),
        "genus-organ-leak": build_unit_names(rows, "genus-organ").where(rows["genus"].notna()),
        "group-leak": rows["group_id"],
    }
    findings = [
        rows[held_out & key.isin(key[in_train].dropna())].assign(finding=finding, shares=key)
        for finding, key in keys.items()
    ]
    originals = rows["file"][in_train].groupby(scenes).first()
    findings.append(rows[held_out].assign(finding="copy-leak", shares=scenes.map(originals)))
    in_val = rows["file"][rows["split"] == "val"].groupby(scenes).first()
    test_rows = rows[rows["split"] == "test"]
    findings.append(test_rows.assign(finding="val-test-leak", shares=scenes.map(in_val)))
    row, other = find_overlapping_rows(scenes, ties).T
    is_leak = held_out.to_numpy()[row] & in_train.to_numpy()[other]
    neighbours = rows["file"].to_numpy()[other[is_leak]]
    findings.append(rows.iloc[row[is_leak]].assign(finding="overlap-leak", shares=neighbours))
    leaks = pd.concat(findings).dropna(subset=["shares", "split"])
    return leaks.drop_duplicates(["finding", "source", "file"])


def summarise_leaks(leaks: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each finding and split: `finding, split, images, detail`."""
    rows = []
    for (finding, split), group in leaks.groupby(["finding", "split"], sort=False):
        shared = group["shares"].value_counts().index
        suffix = f" and {len(shared) - MAX_EXAMPLES} more" if len(shared) > MAX_EXAMPLES else ""
        detail = f"shared: {', '.join(shared[:MAX_EXAMPLES])}{suffix}"
        rows.append({"finding": finding, "split": split, "images": len(group), "detail": detail})
    return create_frame("leaks", rows)
