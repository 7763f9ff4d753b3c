"""The dataset, solver and version from which predictions or scores were produced."""

from importlib.metadata import version
from typing import Self

from pydantic import BaseModel, Field

from gapgen.dataset.manifest import MANIFEST_FILENAME
from gapgen.dataset.puzzle_set import PuzzleSet
from gapgen.utils.hashing import hash_file


class Provenance(BaseModel, frozen=True):
    """The record that `solve` stores as JSON under the key `provenance`.

    An empty string means that the value is unknown.

    Attributes:
        dataset: The dataset's directory name or Hub name.
        manifest_sha256: The SHA-256 of the dataset's manifest.
        split: The name of the split.
        solver: The solver's built-in name, or its `module:Class`.
        weights: The SHA-256 of the solver's weights file.
        limit: The number of puzzles, if only the first ones of the split were used.
        seed: The seed that was passed to `solve`.
        version: The version of gapgen.
    """

    dataset: str = ""
    manifest_sha256: str = ""
    split: str = ""
    solver: str = ""
    weights: str = ""
    limit: int | None = Field(default=None, ge=1)
    seed: int | None = None
    version: str = Field(default_factory=lambda: version("gapgen"))

    @classmethod
    def from_puzzles(
        cls, puzzles: PuzzleSet, *, solver: str = "", weights: str = "", seed: int | None = None
    ) -> Self:
        """Describe `puzzles`, and optionally the solver that was run on them."""
        manifest_sha256 = ""
        if puzzles.stored:
            manifest_sha256 = hash_file(puzzles.stored.directory / MANIFEST_FILENAME)
        return cls(
            dataset=puzzles.name,
            manifest_sha256=manifest_sha256,
            split=puzzles.split,
            solver=solver,
            weights=weights,
            limit=len(puzzles.ground_truths) if puzzles.subset_of else None,
            seed=seed,
        )
