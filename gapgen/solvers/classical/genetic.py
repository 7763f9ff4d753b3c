"""The GAP paper's genetic baseline, after Sholomon, David and Netanyahu (2013)."""

import numpy as np

from gapgen.solvers.classical.dissimilarity import compute_dissimilarities
from gapgen.solvers.interface import Solution, Task, create_solution_from_layout

_POPULATION_SIZE = 100
_MAX_GENERATIONS = 1000
_MAX_GENERATIONS_WITHOUT_IMPROVEMENT = 100
_ELITE_COUNT = 10
_TOURNAMENT_SIZE = 3
_CROSSOVER_PROBABILITY = 0.8
_MUTATION_PROBABILITY = 0.01  # for each gene


class Genetic:
    """Evolves permutations of the pieces to minimise the dissimilarity of adjacent cells.

    The first genes of a permutation fill the cells in row-major order, and the rest are omitted.
    """

    def solve(self, task: Task, rng: np.random.Generator) -> Solution:
        dissimilarities = compute_dissimilarities(task)
        row_count, column_count = task.shape
        cell_count = row_count * column_count
        population = rng.random((_POPULATION_SIZE, dissimilarities.shape[1])).argsort(1)
        best_cost = np.inf
        best_generation = 0
        for generation in range(_MAX_GENERATIONS):
            layouts = population[:, :cell_count].reshape(-1, row_count, column_count)
            costs = dissimilarities[0, layouts[:, :-1], layouts[:, 1:]].sum((1, 2))
            costs += dissimilarities[1, layouts[:, :, :-1], layouts[:, :, 1:]].sum((1, 2))
            ranked = population[costs.argsort(kind="stable")]
            if costs.min() < best_cost:
                best_cost = costs.min()
                best_generation = generation
            if generation - best_generation >= _MAX_GENERATIONS_WITHOUT_IMPROVEMENT:
                break
            population = np.concatenate([ranked[:_ELITE_COUNT], _create_offspring(ranked, rng)])
        return create_solution_from_layout(ranked[0, :cell_count], len(task.pieces))


def apply_partially_mapped_crossover(
    first_parents: np.ndarray, second_parents: np.ndarray, is_from_first: np.ndarray
) -> np.ndarray:
    """Return one child for each row of the parents, which are (children, genes) permutations.

    A child has the first parent's genes where `is_from_first`, and elsewhere the second parent's.
    A gene that would appear twice is replaced by the gene that it displaced, repeatedly.
    """
    child_count, gene_count = first_parents.shape
    rows = np.arange(child_count)[:, None]
    replacements = np.empty_like(first_parents)
    replacements[rows, first_parents] = np.where(is_from_first, second_parents, first_parents)
    for _ in range(gene_count.bit_length()):  # each iteration doubles the chain length followed
        replacements = replacements[rows, replacements]
    return np.where(is_from_first, first_parents, replacements[rows, second_parents])


def _create_offspring(ranked: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the children of the population `ranked`, which is sorted by ascending cost."""
    child_count = _POPULATION_SIZE - _ELITE_COUNT
    gene_count = ranked.shape[1]
    tournaments = rng.integers(_POPULATION_SIZE, size=(2, child_count, _TOURNAMENT_SIZE))
    first_parents, second_parents = ranked[tournaments.min(2)]

    start, stop = np.sort(rng.integers(gene_count + 1, size=(2, child_count, 1)), 0)
    is_in_segment = (start <= np.arange(gene_count)) & (np.arange(gene_count) < stop)
    is_clone = rng.random((child_count, 1)) >= _CROSSOVER_PROBABILITY
    children = apply_partially_mapped_crossover(
        first_parents, second_parents, is_in_segment | is_clone
    )

    for child, gene in np.argwhere(rng.random(children.shape) < _MUTATION_PROBABILITY):
        other_gene = rng.integers(gene_count)
        children[child, [gene, other_gene]] = children[child, [other_gene, gene]]
    return children
