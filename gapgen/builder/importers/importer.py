"""The entry point of all imports, which detects the format of the source."""

from pathlib import Path

from gapgen.builder.importers.hdf5 import import_hdf5
from gapgen.builder.importers.png_directories import import_png_directories
from gapgen.builder.importers.repair import import_repair
from gapgen.builder.importers.repair_reader import find_repair_puzzles
from gapgen.dataset.summary import DatasetSummary
from gapgen.errors import GapgenError, UsageError
from gapgen.publishing.export.hdf5_format import PUZZLES_FILENAME
from gapgen.publishing.export.png_writer import POSES_FILENAME
from gapgen.utils.file_tree import open_file_tree


def import_dataset(
    source: Path | str,
    out: Path | str,
    *,
    license: str | None = None,
    piece_size: int | None = None,
    mm_per_pixel: float | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> DatasetSummary:
    """Convert RePAIR's real puzzles, GAP's HDF5 files or a PNG export into a dataset.

    RePAIR's pieces are scaled, centred, rotated and shuffled, and form a test split. The other
    formats keep every pixel and label.

    Args:
        source: A directory or zip file with RePAIR v1, RePAIR v2 or an export in the format
            `folders`; or a directory of HDF5 files, such as GAP-5 or GAP-5/test.
        out: The dataset's directory.
        license: The licence of the data, if it is known. A dataset without one cannot be pushed.
        piece_size: Scale RePAIR's pieces so that their median area equals that of generated pieces
            of this size in pixels. The default is 128.
        mm_per_pixel: The scale of RePAIR's pieces, from 0.1 to 10, instead of `piece_size`.
        seed: The seed for the rotations and the order of RePAIR's pieces. The default is 0.
        overwrite: Replace another dataset in `out` once the new one is complete.
        workers: The number of worker processes (HDF5) or threads (images). The default is one per
            CPU core, with at most 8 threads.

    Returns:
        The summary of the dataset, with its `path` and the `rows` of each split.

    Raises:
        UsageError: An argument is invalid, or does not apply to the format of `source`.
        GapgenError: `source` has an unknown format or is incomplete or corrupt, or `out` contains
            data that must not be replaced.

    Examples:
        >>> import gapgen
        >>> dataset = gapgen.build(source="sample", grid=3, piece_size=32, workers=1).path
        >>> _ = gapgen.export(dataset, "pieces", format="folders", split="test")
        >>> gapgen.import_dataset("pieces", "imported").rows
        {'test': 2}
    """
    source = Path(source).expanduser()
    root = source.parent if source.name == PUZZLES_FILENAME else source
    with open_file_tree(root) as tree:
        if repair_puzzles := find_repair_puzzles(tree, source):
            return import_repair(
                repair_puzzles,
                tree,
                out,
                piece_size=piece_size,
                mm_per_pixel=mm_per_pixel,
                seed=seed or 0,
                license=license,
                overwrite=overwrite,
                workers=workers,
            )
        if any(option is not None for option in (piece_size, mm_per_pixel, seed)):
            raise UsageError(
                "--piece-size, --mm-per-pixel and --seed apply only to RePAIR puzzles, and "
                f"{source} contains none."
            )
        if any(path.name == POSES_FILENAME for path in tree):
            return import_png_directories(
                source, tree, out, license=license, overwrite=overwrite, workers=workers
            )
        if not any(path.suffix == ".h5" for path in tree):
            raise GapgenError(
                f"Cannot detect the format of {source}. Expected RePAIR puzzles, an export in the "
                f"format folders, or a train, val or test directory with {PUZZLES_FILENAME}."
            )
    return import_hdf5(source, out, license=license, overwrite=overwrite, workers=workers)
