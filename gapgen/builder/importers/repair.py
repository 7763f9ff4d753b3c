"""Import of RePAIR's real puzzles as a test split of loose puzzles."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from gapgen.builder.importers.repair_reader import RepairPuzzle
from gapgen.builder.write_dataset import write_dataset
from gapgen.credits import REPAIR_TERMS
from gapgen.dataset.generated_files import validate_dataset_output
from gapgen.dataset.summary import DatasetSummary
from gapgen.dataset.workspace import Workspace
from gapgen.errors import GapgenError, UsageError
from gapgen.images.geometry.contacts import (
    MAX_OVERLAP_FRACTION,
    compute_adjacency,
    compute_overlap_fraction,
    count_connected_components,
)
from gapgen.images.geometry.outlines import trace_outlines, transform_outlines
from gapgen.images.geometry.pose import to_xy
from gapgen.images.scans import FragmentScan, compute_default_scale, pad_and_stack, read_scan
from gapgen.puzzle import Puzzle
from gapgen.recipe import create_recipe
from gapgen.spec import Credit
from gapgen.utils.executors import open_thread_pool
from gapgen.utils.file_tree import FileTree
from gapgen.utils.hashing import RandomStreams
from gapgen.utils.progress import logger, track_progress

_DEFAULT_PIECE_SIZE = 128
_MIN_MM_PER_PIXEL = 0.1
_MAX_MM_PER_PIXEL = 10
_MAX_FRAME_SIZE = 4096
_CANVAS_MARGIN_PIXELS = 2
_MAX_LISTED_PUZZLES = 3
_MAX_COVERED_FRACTION = 0.2  # Of the area of all pieces except the largest.

_IMAGES_CREDIT = Credit(
    description="real fresco fragments of the RePAIR dataset",
    attribution="The fragments are from the RePAIR dataset (Tsesmelis et al., NeurIPS 2024), and "
    "their poses were established by archaeologists.",
    source_id="The puzzle's name in RePAIR.",
    limits=(
        "The truth is imperfect. The column flags marks puzzles whose pieces overlap by over 1% "
        "of their area, or fall into parts.",
        "Puzzles of one fresco are not independent. The column fresco names it.",
        "Restorers' marks cross some true joins, and may help a solver.",
    ),
)
_SHAPES_CREDIT = Credit(
    description="Each piece was scaled, centred, turned by a random angle and shuffled.",
    license="repair-terms",
    terms=f"They are real, and {REPAIR_TERMS}",
)


@dataclass(frozen=True)
class _DiskBackedScan:
    """A `FragmentScan` whose pixels are in a temporary file."""

    pixels_path: Path
    corner: complex
    image_size: tuple[int, int]
    area: float

    def load_scan(self) -> FragmentScan:
        return FragmentScan(np.load(self.pixels_path), self.corner, self.image_size)


def import_repair(
    repair_puzzles: Sequence[RepairPuzzle],
    tree: FileTree,
    out: Path | str,
    *,
    piece_size: int | None,
    mm_per_pixel: float | None,
    seed: int,
    license: str | None,
    overwrite: bool,
    workers: int | None,
) -> DatasetSummary:
    """Convert `repair_puzzles`, whose images are in `tree`. `import_dataset` explains the options.

    The default scale depends on every fragment. A first pass therefore crops the images into
    temporary files, and a second pass creates the puzzles.
    """
    _validate_scale_options(piece_size, mm_per_pixel)
    if piece_size is None:
        piece_size = _DEFAULT_PIECE_SIZE
    piece_size = create_recipe(piece_size=piece_size, seed=seed).piece_size  # Validates both.
    validate_dataset_output(Workspace.from_output(out).staging.output_directory, overwrite)
    image_paths = [path for puzzle in repair_puzzles for path in puzzle.image_paths]
    flagged_puzzles: list[str] = []

    with tempfile.TemporaryDirectory() as scratch_directory, open_thread_pool(workers) as pool:
        crop_image = partial(_crop_to_disk, tree, Path(scratch_directory))
        cropped_scans = pool.map(crop_image, enumerate(image_paths))
        cropped_scans = track_progress(cropped_scans, "Reading", len(image_paths), "fragments")
        scans_by_path = dict(zip(image_paths, cropped_scans, strict=True))
        # Puzzles may differ in resolution, so `areas` and `scale` refer to that of the first.
        pixels_per_mm = repair_puzzles[0].pixels_per_mm
        areas = [
            scans_by_path[path].area * (pixels_per_mm / puzzle.pixels_per_mm) ** 2
            for puzzle in repair_puzzles
            for path in puzzle.image_paths
        ]
        default_scale = compute_default_scale(areas, piece_size)
        scale = 1 / (mm_per_pixel * pixels_per_mm) if mm_per_pixel else default_scale

        def convert_puzzle(repair_puzzle: RepairPuzzle) -> Puzzle:
            scans = [scans_by_path[path].load_scan() for path in repair_puzzle.image_paths]
            puzzle_scale = scale * (pixels_per_mm / repair_puzzle.pixels_per_mm)
            puzzle = _create_puzzle(repair_puzzle, scans, puzzle_scale, seed)
            if flags := puzzle.metadata["flags"]:
                flagged_puzzles.append(f"{repair_puzzle.name} ({flags})")
            return puzzle

        puzzles = pool.map(convert_puzzle, repair_puzzles)
        summary = write_dataset(
            {"test": track_progress(puzzles, "Importing", len(repair_puzzles), "puzzles")},
            out,
            license=license or "",
            images=_IMAGES_CREDIT,
            shapes=_SHAPES_CREDIT,
            spec={
                "piece_size": round(piece_size * scale / default_scale),
                "real": True,
                "mm_per_pixel": 1 / (scale * pixels_per_mm),
            },
            overwrite=overwrite,
        )
    _log_flagged_puzzles(flagged_puzzles, len(repair_puzzles))
    return summary


def _validate_scale_options(piece_size: int | None, mm_per_pixel: float | None) -> None:
    if mm_per_pixel is None:
        return
    if piece_size is not None:
        raise UsageError(
            f"Pass either --piece-size or --mm-per-pixel, got {piece_size} and {mm_per_pixel}."
        )
    if not _MIN_MM_PER_PIXEL <= mm_per_pixel <= _MAX_MM_PER_PIXEL:
        raise UsageError(
            f"--mm-per-pixel must be from {_MIN_MM_PER_PIXEL} to {_MAX_MM_PER_PIXEL}, "
            f"got {mm_per_pixel}."
        )


def _crop_to_disk(
    tree: FileTree, scratch_directory: Path, indexed_path: tuple[int, PurePosixPath]
) -> _DiskBackedScan:
    image_index, image_path = indexed_path
    scan = read_scan(tree[image_path], str(image_path))
    pixels_path = scratch_directory / f"{image_index}.npy"
    np.save(pixels_path, scan.pixels)
    return _DiskBackedScan(pixels_path, scan.corner, scan.image_size, scan.area)


def _create_puzzle(
    repair_puzzle: RepairPuzzle, scans: Sequence[FragmentScan], scale: float, seed: int
) -> Puzzle:
    """Scale, centre, rotate and shuffle `scans`, and derive the adjacency from their true poses."""
    name = repair_puzzle.name
    _validate_scans(name, scans, scale)
    streams = RandomStreams(seed, name)
    piece_order = streams("shuffle").permutation(len(scans)).tolist()
    # In float32 the product can round up to 360, which the modulo maps to 0.
    random_rotations = streams("rotation").random(len(scans), np.float32) * 360 % 360
    piece_images = []
    for index in piece_order:
        rotation_degrees = repair_puzzle.rotations[index] + float(random_rotations[index])
        piece_images.append(scans[index].create_piece(scale, rotation_degrees))
    pieces = pad_and_stack(piece_images)
    rotations = random_rotations[piece_order]

    # A piece is centred on its centroid, whereas RePAIR's poses refer to the image's centre.
    centroids = np.array([scan.centroid for scan in scans])
    upright_centroids = centroids * np.exp(-1j * np.radians(repair_puzzle.rotations))
    centers = scale * to_xy(upright_centroids + repair_puzzle.centers)[piece_order]
    is_placed = np.ones(len(pieces), bool)
    outlines = transform_outlines(trace_outlines(pieces), rotations, centers, is_placed)
    centers += _CANVAS_MARGIN_PIXELS - to_xy(np.concatenate(outlines)).min(0)

    puzzle = Puzzle(
        pieces,
        rotations=rotations,
        centers=centers,
        adjacency=compute_adjacency(outlines),
        id=name,
        source_id=name,
    )
    overlap_fraction = compute_overlap_fraction(outlines)
    _validate_overlap(name, overlap_fraction, [scan.area for scan in scans])
    flags = []
    if overlap_fraction > MAX_OVERLAP_FRACTION:
        flags.append("overlaps")
    if count_connected_components(puzzle) > 1:
        flags.append("in parts")
    return replace(puzzle, metadata={"fresco": repair_puzzle.fresco, "flags": ", ".join(flags)})


def _validate_scans(puzzle_name: str, scans: Sequence[FragmentScan], scale: float) -> None:
    largest_size = max(max(scan.pixels.shape) for scan in scans) * scale
    if largest_size > _MAX_FRAME_SIZE:
        raise GapgenError(
            f"A piece of {puzzle_name} would measure {largest_size:,.0f} px, but the limit is "
            f"{_MAX_FRAME_SIZE}. Decrease --piece-size, or increase --mm-per-pixel."
        )
    if len({scan.image_size for scan in scans}) > 1:
        raise GapgenError(
            f"The images of {puzzle_name} differ in size, so their poses are undefined. "
            "Use RePAIR's uncropped images."
        )


def _validate_overlap(puzzle_name: str, overlap_fraction: float, areas: Sequence[float]) -> None:
    """Raise if the pieces overlap too much to be in their solved positions.

    The overlap is compared with its maximum, at which the largest piece covers all the others.
    Small pieces on a large one are only a small fraction of the total area.
    """
    covered_fraction = overlap_fraction * sum(areas) / (sum(areas) - max(areas))
    if covered_fraction > _MAX_COVERED_FRACTION:
        raise GapgenError(
            f"The pieces of {puzzle_name} are not in their solved positions: they overlap by "
            f"{min(covered_fraction, 1):.0%} of the area of all but the largest piece, and the "
            f"limit is {_MAX_COVERED_FRACTION:.0%}. Import RePAIR's solved puzzles, or correct or "
            "remove this puzzle."
        )


def _log_flagged_puzzles(descriptions: Sequence[str], puzzle_count: int) -> None:
    if not descriptions:
        return
    examples = sorted(descriptions)[:_MAX_LISTED_PUZZLES]
    if len(descriptions) > _MAX_LISTED_PUZZLES:
        examples.append("...")
    logger.info(
        f"{len(descriptions)} of {puzzle_count} puzzles have inconsistent ground truth, and are "
        f"marked in the column flags: {', '.join(examples)}"
    )
