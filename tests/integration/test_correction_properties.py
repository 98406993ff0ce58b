"""Corrections under random sequences of source edits."""

import random

import pytest
from support.corrections import FIG, NUT, POINTS, Project


@pytest.mark.parametrize("seed", range(12))
def test_source_edits_never_move_lose_or_double_a_correction(tmp_path, seed):
    project, rng = Project(tmp_path), random.Random(seed)
    project.derived = rng.random() < 0.5
    project.files["other", "0.png"], project.targets["other"] = "id3", [NUT, FIG]
    lines, expected, pending_edits = [], set(), []
    for (source, file), image_id in project.files.items():
        if rng.random() < 0.3:
            lines.append(f"{source},{file},,ana,1,,,1")
            expected.add(image_id)
        index = rng.randrange(2)
        target = project.targets[source][index]
        added = rng.sample([(60, 90), (120, 150), (25, 31)], rng.randint(1, 3))
        removed = rng.sample(POINTS, rng.randint(0, 2))
        added_text = "; ".join(f"{x} {y}" for x, y in added)
        removed_text = "; ".join(f"{x + 1} {y - 2}" for x, y in removed)
        target_text = rng.choice([index, target.classes[0], target.taxon.upper()])
        id_text = rng.choice(["", image_id])
        lines.append(f"{source},{file},{target_text},ana,1,{added_text},{removed_text},,{id_text}")
        expected.add((image_id, target.taxon, len(POINTS) + len(added) - len(removed)))
        pending_edits += [((image_id, target.classes[0]), point) for point in added + removed]
    assert project.build(*lines) == expected

    def reorder_targets():
        rng.shuffle(rng.choice(list(project.targets.values())))

    def reorder_sources_and_rows():
        project.files = dict(rng.sample(list(project.files.items()), len(project.files)))
        rng.shuffle(lines)

    def rename_files():
        image_ids = [project.files.pop(key) for key in list(project.files) if key[0] == "lab"]
        numbers = rng.sample(range(len(image_ids) + 2), len(image_ids))
        project.files |= {("lab", f"{n}.png"): i for n, i in zip(numbers, image_ids, strict=True)}

    def add_copy():
        (source, _), image_id = rng.choice(list(project.files.items()))
        project.files[source, f"{rng.random()}.png"] = image_id

    def fold_into_labels():
        key, (x, y) = pending_edits.pop(rng.randrange(len(pending_edits)))
        points = project.labels.setdefault(key, list(POINTS))
        if (x, y) in POINTS:
            points.remove((x, y))
        else:
            points.append((x + rng.uniform(-3, 3), y + rng.uniform(-3, 3)))

    edits = [reorder_targets, reorder_sources_and_rows, rename_files, add_copy, fold_into_labels]
    for apply_edit in rng.sample([*edits, fold_into_labels, fold_into_labels], 7):
        apply_edit()
        assert project.build(*lines) == expected, apply_edit.__name__
