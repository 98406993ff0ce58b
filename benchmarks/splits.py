"""The splitter on generated tables of units, against CBC as configured in the TPC-268 paper."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pulp
from processes import PHYTOSET, run

from phytoset.splits.settings import SplitSettings
from phytoset.splits.table import read_units, split_units
from phytoset.vocabulary import ORGANS, SCALES

SETTINGS = SplitSettings(unit="species-organ")


def generate_units(units: int, seed: int) -> pd.DataFrame:
    """About 37 images a unit and 68 points an image, both long-tailed, as in TPC-268."""
    rng = np.random.default_rng(seed)
    images = rng.lognormal(3.2, 0.9, units).astype(int) + 1
    columns = {
        "species": [f"Genus{index} generata" for index in range(units)],
        "organ": rng.choice(list(ORGANS), units),
        "scale": rng.choice(SCALES, units, p=[0.08, 0.86, 0.06]),
        "images": images,
        "points": (images * rng.lognormal(3.7, 1, units)).astype(int),
    }
    return pd.DataFrame(columns)


def solve_with_cbc(units: pd.DataFrame) -> float:
    """CBC at a 1 % gap and 60 s, with every organ in train and no rule for scales."""
    model, fractions = pulp.LpProblem("paper"), SETTINGS.ratios.fractions
    variables = {
        (u, s): model.add_variable(f"x{u}{s}", cat="Binary") for u in units.index for s in fractions
    }
    for unit in units.index:
        model += pulp.lpSum(variables[unit, split] for split in fractions) == 1
    for _, group in units.groupby("organ"):
        model += pulp.lpSum(variables[unit, "train"] for unit in group.index) >= 1
    costs = []
    for split, fraction in fractions.items():
        for measure, weight in SETTINGS.weights:
            sizes = units[measure]
            excess = (
                pulp.lpSum(n * variables[u, split] for u, n in sizes.items())
                - fraction * sizes.sum()
            )
            deviation = model.add_variable(f"{split}_{measure}")
            model += deviation >= excess
            model += deviation >= -excess
            costs.append(weight * deviation)
    model += pulp.lpSum(costs)
    model.solve(pulp.COIN_CMD(msg=False, gapRel=0.01, timeLimit=60))
    return model.objective.value()


def time_call(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", type=Path, help="a table of units to time as well")
    parser.add_argument("--quick", action="store_true", help="skip CBC, which needs pulp[cbc]")
    arguments = parser.parse_args()
    tables = {f"generated, {n:,} units": generate_units(n, seed=n) for n in (15, 40, 269, 10_000)}
    if arguments.table:
        tables[arguments.table.name] = read_units(arguments.table, SETTINGS.unit)
    for name, units in tables.items():
        (_, solution), seconds = time_call(split_units, units, SETTINGS)
        with tempfile.TemporaryDirectory() as directory:
            units.to_csv(path := Path(directory, "units.csv"), index=False)
            command_cost = run(PHYTOSET, "split", path)
        print(
            f"{name}: objective {solution.objective:g}, bound {solution.bound:g}, {seconds:.3f} s"
        )
        print(f"  the whole command: {command_cost}")
        if 100 < len(units) < 1000 and not arguments.quick:
            if not pulp.COIN_CMD().available():
                sys.exit("CBC is not installed. Install pulp[cbc], or pass --quick.")
            objective, cbc_seconds = time_call(solve_with_cbc, units)
            print(
                f"  CBC: objective {objective:g}, {cbc_seconds:.1f} s, {cbc_seconds / seconds:.0f}x"
            )


if __name__ == "__main__":
    main()
