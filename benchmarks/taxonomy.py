"""Accuracy of parsing and correction on published cases, and speed against a plain RapidFuzz scan.

The backbone for the timing is generated, in World Flora Online's layout.
"""

import argparse
import csv
import io
import itertools
import os
import random
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import processes

SYLLABLES = [c + v for c in [*"bcdfglmnprstv", "ch", "ph", "th", "st", "tr"] for v in "aeiou"]
SCAN_SAMPLE_SIZE = 200

# The peer looks exact names up in a set, and scans for the others. Its scan of a sample is timed
# and scaled up, as the whole would take many minutes.
PEER_SCRIPT = """
import sys, time
from rapidfuzz import fuzz, process
names, queries = (open(path).read().splitlines() for path in sys.argv[1:3])
known = set(names)
misspelt = [name for name in queries[1:] if name not in known]
sample = misspelt[: int(sys.argv[3])]
wall, cpu = time.perf_counter(), time.process_time()
for name in sample:
    process.extractOne(name, names, scorer=fuzz.ratio, score_cutoff=85)
scale = len(misspelt) / len(sample)
print((time.perf_counter() - wall) * scale, (time.process_time() - cpu) * scale)
"""


def generate_words(rng, count, endings):
    words = {}
    while len(words) < count:
        stem = "".join(rng.choices(SYLLABLES, k=rng.randint(2, 4))) + rng.choice("lnrt")
        words[stem + rng.choice(endings)] = None
    return list(words)


def generate_inputs(directory, rows, queries):
    """Write a backbone like WFO's: large genera, common epithets, two synonyms per species."""
    rng = random.Random(0)
    orders = [word.title() for word in generate_words(rng, 60, ["ales"])]
    families = [word.title() for word in generate_words(rng, 500, ["aceae"])]
    genera = [word.title() for word in generate_words(rng, rows // 35, ["ia", "um", "us", "a"])]
    epithets = generate_words(rng, rows // 8, ["a", "um", "us", "is", "ii", "ensis", "oides"])
    authors = [word.title() for word in generate_words(rng, 5000, ["er", ".", "son"])]

    def sample_zipf(values):
        weights = list(itertools.accumulate(1 / (index + 20) for index in range(len(values))))
        return rng.choices(values, cum_weights=weights, k=rows * 3 // 2)

    pairs = dict.fromkeys(zip(sample_zipf(genera), sample_zipf(epithets), strict=True))
    species = [" ".join(pair) for pair in pairs][: rows - len(genera) - 560]
    accepted = species[: len(species) // 3]
    ids = {
        name: f"wfo-{index:010}"
        for index, name in enumerate([*orders, *families, *genera, *species])
    }
    accepted_by_name = {name: name for name in accepted}
    accepted_by_name |= {name: rng.choice(accepted) for name in species[len(accepted) :]}
    table = itertools.chain(
        ((name, "order", None, name) for name in orders),
        ((name, "family", rng.choice(orders), name) for name in families),
        ((name, "genus", rng.choice(families), name) for name in genera),
        ((name, "species", name.split()[0], target) for name, target in accepted_by_name.items()),
    )
    with (
        zipfile.ZipFile(
            directory / "flora.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as archive,
        io.TextIOWrapper(archive.open("classification.csv", "w")) as file,
    ):
        file.write(
            "taxonID\tscientificName\ttaxonRank\tscientificNameAuthorship\tparentNameUsageID\t"
            "taxonomicStatus\tacceptedNameUsageID\ttaxonRemarks\n"
        )
        for name, rank, parent, target in table:
            link = (
                f"{ids.get(parent, '')}\tAccepted\t"
                if target == name
                else f"\tSynonym\t{ids[target]}"
            )
            file.write(
                f'{ids[name]}\t"{name}"\t{rank}\t{rng.choice(authors)}\t{link}\t{"x" * 400}\n'
            )

    sample = rng.sample(species, queries)
    queries_by_spelling = {
        misspell_name(rng, name) if index % 10 == 0 else name: name
        for index, name in enumerate(sample)
    }
    (directory / "flora.txt").write_text("\n".join(species))
    (directory / "names.csv").write_text("\n".join(["name", *queries_by_spelling]))
    (directory / "few.csv").write_text("\n".join(["name", *list(queries_by_spelling)[:10]]))
    with (directory / "truth.csv").open("w") as file:
        csv.writer(file).writerows(
            (name != expected, accepted_by_name[expected])
            for name, expected in queries_by_spelling.items()
        )


def misspell_name(rng, name):
    """Delete, insert, replace or transpose one letter of the genus or the epithet."""
    position = rng.choice(
        [index for index in range(1, len(name) - 1) if " " not in name[index : index + 2]]
    )
    letter = rng.choice("abcdefghilmnoprstuvy")
    misspellings = [
        name[position + 1],
        letter + name[position : position + 2],
        letter + name[position + 1],
        name[position + 1] + name[position],
    ]
    return name[:position] + rng.choice(misspellings) + name[position + 2 :]


def run_command(command, directory):
    """Return the cost of `command`, whose output is written to out.csv."""
    with (directory / "out.csv").open("w") as output_file:
        environment = os.environ | {"XDG_CACHE_HOME": str(directory)}
        return processes.run(*command, cwd=directory, env=environment, stdout=output_file)


def measure_speed(directory, rows, queries):
    # Generated in a process of its own, as a child's peak memory starts from its parent's.
    subprocess.run(
        [sys.executable, __file__, "--generate", directory, str(rows), str(queries)], check=True
    )
    resolve = [processes.PHYTOSET, "resolve", "--backbone", "flora.zip"]
    times = {"index once, and 10 names": run_command([*resolve, "few.csv"], directory)}
    times["10 names"] = run_command([*resolve, "few.csv"], directory)
    times[f"{queries:,} names"] = phytoset_cost = run_command([*resolve, "names.csv"], directory)
    with (
        (directory / "out.csv").open() as actual,
        (directory / "truth.csv").open() as expected_file,
    ):
        results = [
            (misspelt == "True", row["species"], expected)
            for row, (misspelt, expected) in zip(
                csv.DictReader(actual), csv.reader(expected_file), strict=True
            )
        ]
    *_, peak = run_command(
        [sys.executable, "-c", PEER_SCRIPT, "flora.txt", "names.csv", str(SCAN_SAMPLE_SIZE)],
        directory,
    )
    scan = (*map(float, (directory / "out.csv").read_text().split()), peak)
    times[f"RapidFuzz scan, from {SCAN_SAMPLE_SIZE} names"] = scan

    print(f"`phytoset resolve` on a generated backbone of {rows:,} rows, a tenth of names misspelt")
    print(f"{'':34}{'wall s':>8}{'CPU s':>8}{'peak GB':>9}")
    for label, (wall, cpu, peak) in times.items():
        print(f"{label:34}{wall:8.1f}{cpu:8.1f}{peak:9.2f}")
    wall_speedup, cpu_speedup = scan[0] / phytoset_cost[0], scan[1] / phytoset_cost[1]
    print(f"{wall_speedup:.0f} times the scan's speed; by CPU time {cpu_speedup:.0f}")
    misspellings = [(species, expected) for misspelt, species, expected in results if misspelt]
    print(f"misspelt: {len(misspellings):,}, corrected: {sum(a == b for a, b in misspellings):,}")
    wrong_count = sum(actual not in ("", expected) for _, actual, expected in results)
    print(f"wrong species among all: {wrong_count}")


def measure_accuracy():
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    from support import name_accuracy as cases

    if not cases.TAXONOMY_DATA_DIRECTORY.is_dir():
        print("The published cases are not in ../shared/data, so accuracy is not measured.")
        return
    for suite, agrees in cases.evaluate_parser().groupby("suite")["agrees"]:
        print(f"parsing, {suite}: {agrees.sum()} of {len(agrees)} agree ({agrees.mean():.1%})")
    for with_authors in (True, False):
        condition = "with authors" if with_authors else "without authors"
        taxa = cases.evaluate_red_list(with_authors)
        correct, wrong, answerable = (
            taxa[column].sum() for column in ("right", "wrong", "has_answer")
        )
        print(
            f"Red List misspellings {condition}: precision {correct / (correct + wrong):.1%}, "
            f"recall {correct / answerable:.1%} of {answerable}, "
            f"wrong species {wrong} of {len(taxa)} ({wrong / len(taxa):.2%})"
        )
        wrong = cases.evaluate_absent_species(with_authors)["wrong"]
        print(
            f"real species absent from backbone, {condition}: {wrong.sum()} of {len(wrong)} wrong"
        )
    taxa, merged = cases.resolve_plantnet300k()
    print(
        f"Pl@ntNet-300K: {len(taxa):,} names give {taxa['accepted_name'].nunique():,} taxa "
        f"({(taxa['rank'] == 'genus').sum()} name only a genus); "
        f"{len(merged)} names merge into {merged['accepted_name'].nunique()}"
    )
    actual, published = cases.compute_tpc268_vectors()
    match_count = sum(a == b for a, b in zip(actual, published, strict=True))
    print(f"TPC-268: {match_count} of {len(published)} vectors reproduced")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--generate", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.generate:
        directory, rows, queries = options.generate
        generate_inputs(Path(directory), int(rows), int(queries))
        return
    with tempfile.TemporaryDirectory() as directory:
        rows, queries = (100_000, 5_000) if options.quick else (1_600_000, 100_000)
        measure_speed(Path(directory), rows, queries)
    print()
    measure_accuracy()


if __name__ == "__main__":
    main()
