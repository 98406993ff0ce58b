"""Properties of the splitter on generated and real tables."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.factories import SHARED_DATA_DIRECTORY, requires_shared_data
from support.split_tables import build_candidates, build_related_pairs, run_splitter

from phytoset.splits.partition import partition_rows
from phytoset.splits.settings import ObjectiveWeights

FRACTIONS = {"train": 0.7, "val": 0.1, "test": 0.2}


UNITS = st.lists(
    st.tuples(
        st.sampled_from(["leaf", "seed", "fruit"]),
        st.sampled_from(["microscopy", "close-range", None]),
        st.integers(1, 60),
        st.integers(0, 3000),
    ),
    min_size=3,
    max_size=7,
)


def compute_cost(units, splits):
    """Empty splits, then missing coverage, then the paper's objective: lower is better."""
    assigned = list(zip(units, splits, strict=True))
    missing = len({unit[0] for unit in units} - {unit[0] for unit, s in assigned if s == 0})
    missing += 3 * len({u[1] for u in units if u[1]}) - len(
        {(u[1], s) for u, s in assigned if u[1]}
    )
    deviation = sum(
        weight
        * abs(sum(u[n] for u, s in assigned if s == split) - fraction * sum(u[n] for u in units))
        for split, fraction in enumerate(FRACTIONS.values())
        for n, weight in ((2, 100), (3, 1))
    )
    return -len(set(splits)), missing, round(deviation, 4)


@given(UNITS)
def test_the_solver_matches_brute_force(units):
    rows = pd.DataFrame(units, columns=["organ", "scale", "images", "points"])
    _, solution = partition_rows(rows.assign(block=rows.index), FRACTIONS, ObjectiveWeights())
    best = min(compute_cost(units, splits) for splits in product(range(3), repeat=len(units)))
    assert compute_cost(units, solution.assignment) == best
    assert solution.optimal
    assert len(solution.unmet) == best[1]


@requires_shared_data
def test_tpc268_units_meet_the_rounding_bound():
    units = pd.read_csv(SHARED_DATA_DIRECTORY / "tpc268/units.csv")
    split, solution = partition_rows(units.assign(block=units.index), FRACTIONS, ObjectiveWeights())
    assert solution.optimal
    assert units.groupby(split)["images"].sum().to_dict() == {
        "train": 7000,
        "val": 1000,
        "test": 2000,
    }
    assert (units.groupby(split)["scale"].nunique() == 3).all()


@given(
    st.lists(st.sets(st.sampled_from("ABCDEF"), min_size=1), min_size=2, max_size=3), st.randoms()
)
@settings(max_examples=15)
def test_an_image_once_in_train_is_never_held_out(builds, rng):
    previous, trained = None, set()
    for genera in builds:
        rows = build_candidates(sorted(genera), rng.randint(2, 5))
        ties = build_related_pairs([rng.sample(list(rows["image_id"]), 2)])
        unit = rng.choice(["genus-organ", "genus"])
        previous, split = run_splitter(rows, previous, ties, unit=unit)
        assert not trained & set(split.index[split != "train"])
        assert split.reindex(ties.iloc[0, :2]).nunique() <= 1
        trained |= set(split.index[split == "train"])


@pytest.mark.parametrize("seed", range(10))
def test_assignments_reproduce_their_own_release(seed):
    """A lock file holds the assignments that a build ended with, not those that it began with."""
    rng, previous = np.random.default_rng(seed), None
    for _ in range(2):
        genera = sorted(rng.choice([*"ABCDE"], rng.integers(1, 6), replace=False))
        rows = build_candidates(genera, rng.integers(3, 9))
        rows["group_id"] = rows["genus"] + "/" + rng.integers(6, size=len(rows)).astype(str)
        ties = build_related_pairs([rng.choice(rows["image_id"], 2, replace=False) for _ in "ab"])
        previous, expected = run_splitter(rows, previous, ties)
    assert run_splitter(rows, previous, ties)[1].to_dict() == expected.to_dict()
