"""A local search for an assignment. From about 30 blocks on, it usually meets the bound."""

from itertools import combinations, cycle, islice

import numpy as np

from phytoset.splits.problem import TOLERANCE, UNASSIGNED, IntArray, PartitionProblem

STEP_BLOCK_COUNT = 22  # a step tries every way to move this many blocks between two splits
MAX_STEPS = 3000
MAX_STALLED_ROUNDS = 4  # rounds over all pairs of splits with no improvement, before a restart
RECEIVER_COST = 1.001  # breaks ties, so that a surplus is passed on to the first split


def search_assignment(problem: PartitionProblem, fixed: IntArray) -> IntArray:
    """Return the best assignment within `MAX_STEPS`. Blocks with a split in `fixed` keep it."""
    rng = np.random.RandomState(0)  # its stream is the same in every NumPy version
    assignment, movable = _assign_greedily(problem, fixed), np.flatnonzero(fixed == UNASSIGNED)
    targets, bound = problem.integer_targets, problem.rounding_bound
    pairs = list(combinations(problem.open_splits, 2))
    best, best_objective, stalled_steps = (
        assignment.copy(),
        problem.compute_objective(assignment),
        0,
    )
    for a, b in islice(cycle(pairs), min(MAX_STEPS, len(movable) ** 3 // 16)):
        if best_objective <= bound + TOLERANCE:
            break
        if stalled_steps > MAX_STALLED_ROUNDS * len(pairs):
            assignment[movable], stalled_steps = rng.permutation(assignment[movable]), 0
        in_a, in_b = (rng.permutation(movable[assignment[movable] == split]) for split in (a, b))
        b_count = min(len(in_b), max(STEP_BLOCK_COUNT // 2, STEP_BLOCK_COUNT - len(in_a)))
        sample = [*in_a[: STEP_BLOCK_COUNT - b_count], *in_b[:b_count]]
        blocks = rng.permutation(sample).astype(np.int64)
        flows = problem.sizes[blocks] * np.where(assignment[blocks] == a, 1, -1)[:, None]
        surplus = problem.compute_totals(assignment) - targets
        moved = blocks[_find_best_subset(flows, surplus[a], surplus[b], problem)]
        previous_objective = problem.compute_objective(assignment)
        assignment[moved] = a + b - assignment[moved]
        objective = problem.compute_objective(assignment)
        stalled_steps = 0 if objective < previous_objective - TOLERANCE else stalled_steps + 1
        if objective < best_objective - TOLERANCE:
            best, best_objective = assignment.copy(), objective
    return best


def _assign_greedily(problem: PartitionProblem, fixed: IntArray) -> IntArray:
    """Assign each block, largest first, to the split that is furthest below its target."""
    assignment = fixed.copy()
    weights = problem.sizes @ problem.weights
    totals = {split: weights[fixed == split].sum() for split in problem.open_splits}
    for block in np.argsort(-weights, kind="stable"):
        if assignment[block] == UNASSIGNED:
            split = min(totals, key=lambda s: (totals[s] + weights[block]) / problem.fractions[s])
            assignment[block] = split
            totals[split] += weights[block]
    return assignment


def _find_best_subset(
    flows: IntArray, sender: IntArray, receiver: IntArray, problem: PartitionProblem
) -> IntArray:
    """Return the rows of `flows` whose transfer minimises both splits' surpluses.

    This is a meet-in-the-middle search: each subset of one half is paired with the two subsets of
    the other half that come nearest to cancelling the receiver's surplus.
    """
    half = len(flows) // 2
    left, right = _compute_subset_sums(flows[:half]), _compute_subset_sums(flows[half:])
    images_first = np.array([1 << 32, 1])
    order = np.argsort(right @ images_first, kind="stable")
    nearest = np.searchsorted(right[order] @ images_first, (-receiver - left) @ images_first)
    complements = order[np.clip([nearest - 1, nearest], 0, len(order) - 1)]
    flow = left + right[complements]
    cost = (
        (np.abs(sender - flow) + RECEIVER_COST * np.abs(receiver + flow)) @ problem.weights
    ).round(6)
    current_cost = (np.abs(sender) + RECEIVER_COST * np.abs(receiver)) @ problem.weights
    side, first = np.unravel_index(cost.argmin(), cost.shape)
    subset = first | complements[side, first] << half if cost.min() <= current_cost else 0
    return np.flatnonzero(subset >> np.arange(len(flows)) & 1)


def _compute_subset_sums(rows: IntArray) -> IntArray:
    """Return an array whose row n sums the `rows` whose bits are set in n."""
    sums = np.zeros((1, 2), dtype=np.int64)
    for row in rows:
        sums = np.concatenate([sums, sums + row])
    return sums
