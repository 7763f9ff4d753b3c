"""The real fragments that pieces are compared with: the shipped RePAIR table, or a user's images.

`python -m gapgen.validation.reference FRAGMENTS PROVENANCE.csv` regenerates the shipped table.
"""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from gapgen.dataset.manifest import MANIFEST_FILENAME, read_manifest
from gapgen.dataset.reader import read_rows
from gapgen.dataset.schema import decode_row
from gapgen.errors import GapgenError
from gapgen.images.fragments import fit_mask, read_fragments, stretch_mask
from gapgen.utils import progress
from gapgen.utils.local_paths import shorten_local_ids
from gapgen.utils.tables import read_table, write_table
from gapgen.validation.results import Normalisation
from gapgen.validation.shapes.descriptors import DESCRIPTORS, measure_descriptors
from gapgen.validation.shapes.features import FEATURES, MASK_SIZE, measure_features

MIN_SHAPE_COUNT = 4
"""The number of pieces, and of fragments, that any shape statistic requires."""
TABLE_PATH = Path(__file__).with_name("repair.csv")

_MEASUREMENT_NAMES = FEATURES + DESCRIPTORS
_NORMALISERS: dict[Normalisation, Callable[[np.ndarray, int], np.ndarray]] = {
    "stretched": stretch_mask,
    "aspect kept": fit_mask,
}


@dataclass(frozen=True)
class Reference:
    """The measurements of a set of real fragments.

    Attributes:
        name: The set's name in tables and legends.
        fragments: The name of each fragment.
        measurements: One row for each fragment, from `measure_features_and_descriptors`.
        description: A few sentences about the set, for the report.
        subsets: Subsets that are also compared separately.
    """

    name: str
    fragments: np.ndarray
    measurements: np.ndarray
    description: str = ""
    subsets: tuple[Reference, ...] = ()

    @property
    def features(self) -> np.ndarray:
        return self.measurements[:, : len(FEATURES)]


def measure_features_and_descriptors(mask: np.ndarray) -> np.ndarray:
    """Return the `FEATURES` of a boolean mask, followed by its `DESCRIPTORS`."""
    return np.concatenate([measure_features(mask), measure_descriptors(mask)])


def load_shipped_reference(normalisation: Normalisation) -> Reference:
    """Load the shipped measurements of the RePAIR fragments."""
    with TABLE_PATH.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["normalised"] == normalisation]
    names = np.array([row["fragment"] for row in rows])
    measurements = np.array([[float(row[column]) for column in _MEASUREMENT_NAMES] for row in rows])
    is_render = np.array([row["traced_from"] == "render" for row in rows])
    renders = Reference("RePAIR, traced from renders", names[is_render], measurements[is_render])
    description = (
        f"The reference is {len(rows)} fresco fragments of the RePAIR dataset (Tsesmelis et al., "
        f"NeurIPS 2024). {is_render.sum()} were traced from renders. {(~is_render).sum()} were "
        "filled from 100-point polygons and lack the finest edge detail, so the rougher renders "
        "are also compared alone. The default shapes take their finest detail from the renders, so "
        "a classifier tells them from the polygons. The shipped shape models were trained on "
        "these same fragments: this is a check of fit, not of generalisation."
    )
    return Reference("RePAIR", names, measurements, description=description, subsets=(renders,))


def read_reference(path: Path, normalisation: Normalisation) -> Reference:
    """Measure the fragments in a directory or zip archive, or the pieces of a dataset."""
    skip_messages: list[str] = []
    if (path / MANIFEST_FILENAME).is_file():
        fragments = _read_piece_masks(path)
    else:
        fragments = read_fragments(
            path, lambda name, reason: skip_messages.append(f"{name}: {reason}")
        )

    normalise_mask = _NORMALISERS[normalisation]
    names = []
    measurements = []
    with progress.create_progress_bar("Measuring the reference", None, "fragments") as progress_bar:
        for name, mask in fragments:
            names.append(name)
            measurements.append(measure_features_and_descriptors(normalise_mask(mask, MASK_SIZE)))
            progress_bar.update()

    description = f"The reference is {len(names):,} fragments that were given with --reference."
    if skip_messages:
        progress.logger.info(
            f"Skipped {len(skip_messages):,} reference images, such as {skip_messages[0]}"
        )
        description += f" Images that showed no fragment: {len(skip_messages):,}."
    if len(names) < MIN_SHAPE_COUNT:
        raise GapgenError(
            f"reference must contain at least {MIN_SHAPE_COUNT} fragments, but {path} contains "
            f"{len(names)}. Add fragments, or omit --reference to use the shipped measurements."
        )
    shortened_names = shorten_local_ids(names)  # The names are published in the report.
    names = [shortened_names.get(name, name) for name in names]
    return Reference("the given fragments", np.array(names), np.array(measurements), description)


def _read_piece_masks(dataset_directory: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a name and a boolean mask for each piece of a dataset."""
    for row in read_rows(dataset_directory, read_manifest(dataset_directory).shards):
        puzzle = decode_row(row)
        for piece_index, piece in enumerate(puzzle.pieces):
            yield f"{puzzle.id} {piece_index}", piece[..., 3] > 0


def write_reference_table(fragments: Path, provenance: Path, /, out: Path = TABLE_PATH) -> None:
    """Measure RePAIR silhouettes, and write the table that gapgen ships.

    Args:
        fragments: A directory or zip archive of silhouettes.
        provenance: A CSV file with the columns fragment and traced_from (render or polygon).
        out: The CSV file to write.
    """
    columns = {"fragment": (), "traced_from": ()}
    origin_by_fragment = {
        row["fragment"]: row["traced_from"]
        for _, row in read_table(provenance, columns, list(columns))
    }
    rows = []
    for relative_path, mask in read_fragments(fragments):
        name = PurePosixPath(relative_path).stem
        if name not in origin_by_fragment:
            raise GapgenError(
                f"{provenance} has no row for the fragment {name}. Add one with its traced_from."
            )
        for normalisation, normalise_mask in _NORMALISERS.items():
            measurements = measure_features_and_descriptors(normalise_mask(mask, MASK_SIZE))
            rounded_measurements = [float(f"{value:.7g}") for value in measurements]
            rows.append([name, origin_by_fragment[name], normalisation, *rounded_measurements])
    write_table(out, ["fragment", "traced_from", "normalised", *_MEASUREMENT_NAMES], rows)


if __name__ == "__main__":
    import cyclopts

    cyclopts.run(write_reference_table)
