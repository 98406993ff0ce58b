"""Pl@ntNet's aggregation on generated votes, against the same function in peerannot."""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from processes import PHYTOSET, Cost, peer_python, run

from phytoset.labels.methods import vote

SPECIES = 11_425
PEER = """
import json, sys, time
from peerannot.models.aggregation.plantnet import PlantNet
answers = json.load(open(sys.argv[1] + "/answers.json"))
started = time.perf_counter()
rule = PlantNet(answers, n_classes=int(sys.argv[2]), n_workers=int(sys.argv[3]),
                authors=sys.argv[1] + "/authors.txt")
rule.run()
rule.get_answers()
print(time.perf_counter() - started)
"""


def generate_votes(observations: int) -> pd.DataFrame:
    """Pl@ntNet-CrowdSWE's proportions: 1.34 votes an observation, and a long tail of users."""
    rng = np.random.default_rng(0)
    users = observations // 8
    reviewed = rng.integers(observations, size=observations // 3)
    observation = np.concatenate([np.arange(observations), reviewed])
    is_author = np.arange(len(observation)) < observations
    user = (users * rng.random(len(observation)) ** np.where(is_author, 3, 8)).astype(int)
    truth = (SPECIES * rng.random(observations) ** 3).astype(int)
    is_correct = rng.random(len(user)) < rng.beta(6, 1, users)[user]
    label = np.where(is_correct, truth[observation], rng.integers(SPECIES, size=len(user)))
    columns = {"observation": observation, "user": user, "label": label, "is_author": is_author}
    return pd.DataFrame(columns)


def measure_phytoset(votes: pd.DataFrame) -> float:
    started = time.perf_counter()
    vote(votes, "plantnet")
    return time.perf_counter() - started


def measure_peerannot(votes: pd.DataFrame, python: Path) -> float:
    votes_by_observation = {}
    for observation, user, label, _ in votes.itertuples(index=False):
        votes_by_observation.setdefault(observation, {})[user] = label
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "answers.json").write_text(json.dumps(votes_by_observation))
        np.savetxt(Path(directory, "authors.txt"), votes.query("is_author")["user"], fmt="%d")
        command = [python, "-c", PEER, directory, str(SPECIES), str(votes["user"].max() + 1)]
        return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])


def measure_command(votes: pd.DataFrame) -> Cost:
    with tempfile.TemporaryDirectory() as directory:
        votes.to_csv(path := Path(directory, "votes.csv"), index=False)
        return run(PHYTOSET, "vote", path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the sizes")
    arguments = parser.parse_args()
    compared_size, full_size = (
        size // (10 if arguments.quick else 1) for size in (1_000_000, 6_700_000)
    )

    votes = generate_votes(full_size)
    seconds, peak = (
        measure_phytoset(votes),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    )
    print(f"{full_size:,} observations, the function: {seconds:.1f} s, peak {peak:.2f} GB")
    print(f"{full_size:,} observations, the command: {measure_command(votes)}")
    votes = generate_votes(compared_size)
    own_seconds, peer_seconds = (
        measure_phytoset(votes),
        measure_peerannot(votes, peer_python("peerannot")),
    )
    print(f"{compared_size:,} observations, the function: {own_seconds:.2f} s")
    speedup = peer_seconds / own_seconds
    print(f"{compared_size:,} observations, peerannot: {peer_seconds:.1f} s, {speedup:.0f}x")


if __name__ == "__main__":
    main()
