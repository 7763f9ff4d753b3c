"""Writing the `folders` format: for each puzzle, a directory of PNG pieces and a pose table."""

from pathlib import Path

import numpy as np
from PIL import Image

from gapgen.dataset.schema import Row, decode_row
from gapgen.images.output import GAPGEN_EXIF
from gapgen.publishing.export.split_reader import SplitReader
from gapgen.puzzle import Puzzle
from gapgen.utils.tables import write_table

POSES_FILENAME = "poses.csv"


def write_split(split: SplitReader, output_directory: Path) -> None:
    """Write the puzzles of `split` that an interrupted export did not complete, and its index."""
    split_directory = output_directory / split.name

    def write_row(row_index: int, row: Row) -> None:
        # An ID is untrusted input and must not determine a path, so the row index names it.
        puzzle_directory = split_directory / f"{row_index:06d}"
        if not (puzzle_directory / POSES_FILENAME).exists():
            _write_puzzle(decode_row(row), puzzle_directory)

    for _ in split.map_rows(write_row):
        pass
    split.write_index(split_directory)


def _write_puzzle(puzzle: Puzzle, directory: Path) -> None:
    """Write the pieces and then the pose table, whose presence marks the puzzle as complete."""
    directory.mkdir(parents=True, exist_ok=True)
    filenames = [f"{piece_index:03d}.png" for piece_index in range(len(puzzle.pieces))]
    for filename, piece in zip(filenames, puzzle.pieces, strict=True):
        Image.fromarray(piece).save(directory / filename, compress_level=1, exif=GAPGEN_EXIF)
    poses = [_create_pose_row(puzzle, index, filenames) for index in range(len(filenames))]
    header = list(poses[0])
    write_table(directory / POSES_FILENAME, header, (list(pose.values()) for pose in poses))


def _create_pose_row(puzzle: Puzzle, piece_index: int, filenames: list[str]) -> dict[str, object]:
    pose: dict[str, object] = {"piece": filenames[piece_index]}
    if puzzle.grid:
        position = int(puzzle.positions[piece_index])
        is_distractor = position < 0
        row, column = (-1, -1) if is_distractor else divmod(position, puzzle.grid)
        pose |= {"position": position, "row": row, "column": column}
    x, y = puzzle.centers[piece_index].tolist()
    pose |= {"x": x, "y": y, "rotation": puzzle.rotations[piece_index].item()}
    if puzzle.grid:
        pose["blank"] = int(puzzle.blank[piece_index])
    if puzzle.adjacency is not None:
        neighbour_indices = np.flatnonzero(puzzle.adjacency[piece_index])
        pose["neighbours"] = " ".join(filenames[index] for index in neighbour_indices)
    return pose
