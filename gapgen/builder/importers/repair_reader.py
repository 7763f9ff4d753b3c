"""Discovery of the puzzles and their poses in RePAIR's two directory layouts."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gapgen.errors import GapgenError
from gapgen.images.fragments import is_fragment_filename
from gapgen.utils.file_tree import READ_ERRORS, FileTree
from gapgen.utils.tables import parse_number, read_table

V1_PIXELS_PER_MM = 7.369

_MIN_PIECES = 2
_MAX_PIECES = 400

_V1_IMAGE_SIZE = 2000
_V1_POSE_COLUMNS = {"rpf": ("fragment", "piece"), "x": (), "y": (), "rot": ("rotation",)}
_V1_PUZZLE_NAME = re.compile(r"RPobj_g\d+_o\d+\w*", re.IGNORECASE)
_V1_POSES_DIRECTORY_NAME = "2D_Ground_Truth"

_V2_DIRECTORY_MARKER = "_RP_group_"
_V2_RECORD_FILENAME = "data.json"
_V2_MAX_RECORD_BYTES = 10**7
_V2_PIXELS_PER_MM = 6.0  # The scale of the published data, for a record without a transform.
_V2_MIN_MM_PER_PIXEL = 0.001
_V2_MAX_MM_PER_PIXEL = 100

type _ImagesByDirectory = Mapping[PurePosixPath, list[PurePosixPath]]


@dataclass(frozen=True)
class RepairPuzzle:
    """The image files of a puzzle, and the solved pose of each uncropped image.

    Attributes:
        name: The puzzle's name in RePAIR.
        image_paths: The fragment images within the file tree.
        rotations: The counter-clockwise degrees that make each image upright.
        centers: The solved position of each image's centre, as x + iy in image pixels.
        pixels_per_mm: The resolution of the images.
    """

    name: str
    image_paths: list[PurePosixPath]
    rotations: list[float]
    centers: list[complex]
    pixels_per_mm: float

    @property
    def fresco(self) -> str:
        """The group of puzzles from one fresco, such as `g7`."""
        group_match = re.search(r"(?:_g|group_)0*(\d+)", self.name)
        return f"g{group_match[1]}" if group_match else self.name


def find_repair_puzzles(tree: FileTree, source: Path) -> list[RepairPuzzle]:
    """Return the puzzles in `tree`, the files of `source`. The list is empty for other formats."""
    images_by_directory = defaultdict(list)
    for path in filter(is_fragment_filename, tree):
        images_by_directory[path.parent].append(path)
    puzzles = [
        *_read_v1_puzzles(tree, images_by_directory, source),
        *_read_v2_puzzles(tree, images_by_directory, source),
    ]
    names = set()
    for puzzle in puzzles:
        if not _MIN_PIECES <= len(puzzle.image_paths) <= _MAX_PIECES:
            raise GapgenError(
                f"{puzzle.name} must have {_MIN_PIECES} to {_MAX_PIECES} pieces, "
                f"got {len(puzzle.image_paths)}."
            )
        if puzzle.name in names:
            raise GapgenError(f"{source} contains {puzzle.name} twice. Import one set at a time.")
        names.add(puzzle.name)
    return puzzles


def _read_v1_puzzles(
    tree: FileTree, images_by_directory: _ImagesByDirectory, source: Path
) -> Iterator[RepairPuzzle]:
    """Yield the v1 puzzles. Each has a pose table, and an image directory of the same name."""
    table_paths = [path for path in tree if _is_v1_pose_table(path)]
    puzzle_names = {path.stem for path in table_paths}
    for directory in images_by_directory:
        if directory.name not in puzzle_names and _V1_PUZZLE_NAME.fullmatch(directory.name):
            raise GapgenError(
                f"{source / directory} has no poses: {directory.name}.txt is missing."
            )
    for table_path in table_paths:
        image_paths = {
            path.name: path
            for directory, paths in images_by_directory.items()
            if directory.name == table_path.stem
            for path in paths
        }
        yield _read_v1_puzzle(tree, table_path, image_paths, source)


def _is_v1_pose_table(path: PurePosixPath) -> bool:
    if path.suffix.lower() not in (".txt", ".csv"):
        return False
    return (
        bool(_V1_PUZZLE_NAME.fullmatch(path.stem)) or path.parent.name == _V1_POSES_DIRECTORY_NAME
    )


def _read_v1_puzzle(
    tree: FileTree,
    table_path: PurePosixPath,
    image_paths: Mapping[str, PurePosixPath],
    source: Path,
) -> RepairPuzzle:
    """Read a pose table, which must have exactly one row for each filename in `image_paths`."""
    name = table_path.stem
    display_path = source / table_path
    filenames: list[str] = []
    rotations = []
    centers = []
    table = read_table(
        display_path, _V1_POSE_COLUMNS, list(_V1_POSE_COLUMNS), opener=tree[table_path]
    )
    for line_number, cells in table:
        location = f"{display_path}, line {line_number}"
        filename = cells["rpf"]
        if filename not in image_paths:
            raise GapgenError(f"{location}: the image {filename!r} is missing from {name}.")
        if filename in filenames:
            raise GapgenError(f"{location}: the image {filename!r} has two poses.")
        left = parse_number(cells["x"], f"{location}, x")
        top = parse_number(cells["y"], f"{location}, y")
        filenames.append(filename)
        rotations.append(parse_number(cells["rot"], f"{location}, rot"))
        centers.append(complex(left, top) + _V1_IMAGE_SIZE * (0.5 + 0.5j))
    if unlisted_filenames := image_paths.keys() - filenames:
        raise GapgenError(f"{display_path} has no pose for the image {min(unlisted_filenames)}.")
    ordered_paths = [image_paths[filename] for filename in filenames]
    return RepairPuzzle(name, ordered_paths, rotations, centers, V1_PIXELS_PER_MM)


def _read_v2_puzzles(
    tree: FileTree, images_by_directory: _ImagesByDirectory, source: Path
) -> Iterator[RepairPuzzle]:
    """Yield the v2 puzzles, whose images show the fragments solved on a common canvas.

    The poses in the record files are unreliable, and are not read.
    """
    for directory in images_by_directory:
        if _V2_DIRECTORY_MARKER in directory.name and directory / _V2_RECORD_FILENAME not in tree:
            raise GapgenError(f"{source / directory} has no {_V2_RECORD_FILENAME}.")
    for record_path in tree:
        if record_path.name != _V2_RECORD_FILENAME:
            continue
        listed_stems, pixels_per_mm = _read_v2_record(tree, record_path, source)
        image_paths = images_by_directory.get(record_path.parent, [])
        if unmatched_stems := listed_stems ^ {path.stem for path in image_paths}:
            stem = min(unmatched_stems)
            problem = "is missing" if stem in listed_stems else "is not listed"
            raise GapgenError(f"{source / record_path}: the image of {stem} {problem}.")
        yield RepairPuzzle(
            name=record_path.parent.name or source.resolve().stem,
            image_paths=image_paths,
            rotations=[0.0] * len(image_paths),
            centers=[0j] * len(image_paths),
            pixels_per_mm=pixels_per_mm,
        )


def _read_v2_record(
    tree: FileTree, record_path: PurePosixPath, source: Path
) -> tuple[set[str], float]:
    """Return the filename stems of the listed fragments, and the images' pixels per mm."""
    try:
        with tree[record_path]() as file:
            record = json.loads(file.read(_V2_MAX_RECORD_BYTES))
        stems = {PurePosixPath(fragment["filename"]).stem for fragment in record["fragments"]}
    except (*READ_ERRORS, LookupError, TypeError):
        raise GapgenError(
            f"{source / record_path} must be JSON with a list 'fragments' of objects that have a "
            "'filename'."
        ) from None
    match record.get("transform"):
        case None:
            return stems, _V2_PIXELS_PER_MM
        case [[int() | float() as mm_per_pixel, *_], *_] if (
            _V2_MIN_MM_PER_PIXEL <= mm_per_pixel <= _V2_MAX_MM_PER_PIXEL
        ):
            return stems, 1 / mm_per_pixel
        case transform:
            raise GapgenError(
                f"{source / record_path}: transform[0][0] must be the mm per pixel, from "
                f"{_V2_MIN_MM_PER_PIXEL} to {_V2_MAX_MM_PER_PIXEL}, got {transform!r:.60}."
            )
