"""Solving the partition with PuLP and HiGHS. The limit is a node count, so results repeat."""

from typing import Any, NamedTuple

import highspy
import numpy as np
import pulp

from phytoset.splits.problem import (
    TOLERANCE,
    UNASSIGNED,
    CoverageConstraint,
    IntArray,
    PartitionProblem,
)
from phytoset.splits.search import search_assignment

NODE_VARIABLE_BUDGET = 1_000_000  # branch-and-bound nodes times variables
AssignmentVariables = dict[tuple[int, int], Any]


class PartitionSolution(NamedTuple):
    """A split index for each block, its objective, a proven lower bound, and the unmet coverage."""

    assignment: IntArray
    objective: float
    bound: float
    unmet: list[CoverageConstraint]

    @property
    def optimal(self) -> bool:
        return self.objective <= self.bound + TOLERANCE

    @property
    def gap(self) -> float:
        """The relative distance from the objective to the bound."""
        return 0.0 if self.optimal else round(1 - self.bound / self.objective, 6)


def solve_partition(problem: PartitionProblem) -> PartitionSolution:
    """Maximise the coverage of `problem`, and then minimise the deviation from its targets."""
    fixed, coverage = _maximise_coverage(problem)
    assignment = search_assignment(problem, fixed)
    has_free_blocks = UNASSIGNED in problem.pinned
    bound = problem.rounding_bound if has_free_blocks else problem.compute_objective(assignment)
    if problem.compute_objective(assignment) > bound + TOLERANCE:
        assignment, dual_bound = _run_branch_and_bound(problem, coverage, assignment)
        bound = max(bound, dual_bound)
    objective = problem.compute_objective(assignment)
    unmet = [c for c in problem.constraints if c.split not in assignment[c.blocks]]
    bound = min(bound, objective)
    return PartitionSolution(assignment, round(objective, 6), round(bound, 6), unmet)


def _maximise_coverage(problem: PartitionProblem) -> tuple[IntArray, int]:
    """Return a partial assignment of small blocks with the maximum coverage, and that coverage."""
    weights = problem.sizes @ problem.weights
    # Each constraint takes at most one block, so one of its smallest few can always satisfy it.
    candidates = {
        block
        for constraint in problem.constraints
        for block in sorted(
            (block for block in constraint.blocks if problem.pinned[block] == UNASSIGNED),
            key=weights.__getitem__,
        )[: len(problem.constraints)]
    }
    model = pulp.LpProblem("coverage", pulp.LpMaximize)
    choices = _add_block_variables(model, problem, sorted(candidates), require_all=False)
    coverage = _add_coverage_variables(model, problem, choices)
    assigned_weight = pulp.lpSum(
        weights[block] * variable for (block, _), variable in choices.items()
    )
    model += coverage - assigned_weight / (2 * weights.sum())
    if not choices:
        satisfied = [
            constraint
            for constraint in problem.constraints
            if constraint.split in problem.pinned[constraint.blocks]
        ]
        return problem.pinned, sum(constraint.priority for constraint in satisfied)
    model.solve(pulp.HiGHS(msg=False, threads=1, gapRel=0, gapAbs=0.4))
    return _read_assignment(problem, choices), round(coverage.value())


def _run_branch_and_bound(
    problem: PartitionProblem, coverage: int, start: IntArray
) -> tuple[IntArray, float]:
    """Return the best assignment within the node limit, and the proven lower bound."""
    model = pulp.LpProblem("partition", pulp.LpMinimize)
    choices = _add_block_variables(
        model, problem, np.flatnonzero(problem.pinned == UNASSIGNED).tolist()
    )
    model += _add_coverage_variables(model, problem, choices) >= coverage
    deviations = []
    pinned_excesses = problem.compute_totals(problem.pinned) - problem.targets
    for (split, measure), pinned_excess in np.ndenumerate(pinned_excesses):
        excess = pinned_excess + pulp.lpSum(
            int(problem.sizes[block, measure]) * variable
            for (block, split_index), variable in choices.items()
            if split_index == split
        )
        deviation = model.add_variable(f"off_{split}_{measure}", lowBound=0)
        model += deviation >= excess
        model += deviation >= -excess
        deviations.append(float(problem.weights[measure]) * deviation)
    model += pulp.lpSum(deviations)
    for (block, split), variable in choices.items():
        variable.setInitialValue(int(start[block] == split))
    max_nodes = NODE_VARIABLE_BUDGET // len(choices)
    model.solve(pulp.HiGHS(msg=False, threads=1, gapRel=0, mip_max_nodes=max_nodes, warmStart=True))
    highs: Any = model.solverModel
    solved = _read_assignment(problem, choices)
    best = min(start, solved, key=problem.compute_objective) if UNASSIGNED not in solved else start
    if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
        return best, problem.compute_objective(best)
    return best, float(highs.getInfo().mip_dual_bound)


def _add_block_variables(
    model: Any, problem: PartitionProblem, blocks: list[int], require_all: bool = True
) -> AssignmentVariables:
    choices = {
        (block, split): model.add_variable(f"x_{block}_{split}", cat=pulp.LpBinary)
        for block in blocks
        for split in problem.open_splits
    }
    for block in blocks:
        split_count = pulp.lpSum(choices[block, split] for split in problem.open_splits)
        model += split_count == 1 if require_all else split_count <= 1
    return choices


def _add_coverage_variables(
    model: Any, problem: PartitionProblem, choices: AssignmentVariables
) -> Any:
    """Add a variable for each constraint, and return the sum of the satisfied priorities."""
    terms = []
    for index, constraint in enumerate(problem.constraints):
        satisfied = model.add_variable(f"met_{index}", cat=pulp.LpBinary)
        is_pinned = int(constraint.split in problem.pinned[constraint.blocks])
        variables = (choices.get((block, constraint.split), 0) for block in constraint.blocks)
        model += satisfied <= is_pinned + pulp.lpSum(variables)
        terms.append(constraint.priority * satisfied)
    return pulp.lpSum(terms)


def _read_assignment(problem: PartitionProblem, choices: AssignmentVariables) -> IntArray:
    assignment = problem.pinned.copy()
    for (block, split), variable in choices.items():
        if variable.value() > 0.5:
            assignment[block] = split
    return assignment
