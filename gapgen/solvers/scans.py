"""Reassembling a user's fragments from one scan of each."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gapgen.errors import UsageError
from gapgen.images.fragments import is_fragment_filename
from gapgen.images.output import is_gapgen_image, save_image, validate_image_output
from gapgen.images.scans import FragmentScan, compute_default_scale, pad_and_stack, read_scan
from gapgen.puzzle import are_fields_equal
from gapgen.render.assembly import composite_pieces, fit_assembly_to_canvas
from gapgen.render.drawing import add_piece_borders, create_contact_sheet
from gapgen.solvers.interface import Task
from gapgen.solvers.mend.contours import PIECE_SIZE
from gapgen.solvers.mend.solver import MAX_PIECE_COUNT, Join, Mend
from gapgen.utils.file_tree import open_file_tree
from gapgen.utils.files import write_file
from gapgen.utils.model_location import resolve_model_directory
from gapgen.utils.ownership import validate_output_file
from gapgen.utils.progress import track_progress
from gapgen.utils.text import format_text_table, replace_unprintable

_RELIABILITY_NOTE = (
    "These are proposals, and every piece is assigned a pose. On 44 real fresco puzzles, 28% of "
    "all proposed joins were correct, and 23 of the 27 with a confidence of 20% or more."
)
_MAX_SCAN_SIZE = 1200  # pixels; larger scans are downscaled, so that all of them fit in memory
_MAX_SIZE_RATIO = 12  # between the largest fragment and the median fragment
_MAX_DRAWING_SIZE = 2400  # pixels
_MAX_DRAWING_ZOOM = 4  # relative to the resolution at which the solver sees the pieces


@dataclass(frozen=True)
class Reassembly:
    """The result of `solve_scans`. Lengths are in pixels of the scans, and y points down.

    Attributes:
        names: The relative path of each of the N scans.
        rotations: (N,) degrees by which to rotate each scan clockwise about its fragment's
            centroid.
        centers: (N, 2) the x and y of each fragment's centroid in the assembly.
        joins: The pairs of fragments that touch, in descending order of confidence. Their `first`
            and `second` are indices into `names`.
        image: A drawing of the assembly, in which the fragments are numbered from 1.
    """

    names: list[str]
    rotations: np.ndarray
    centers: np.ndarray
    joins: list[Join]
    image: Image.Image

    def __eq__(self, other: object) -> bool:
        return are_fields_equal(self, other)

    def to_dict(self) -> dict[str, object]:
        """Convert the poses and joins to JSON values.

        Returns:
            `pieces`, each with a `name`, a `rotation` and a `center`; and `joins`, each with the
            names of its `first` and `second` pieces, a `confidence` and a `length`.
        """
        poses = zip(self.names, self.rotations.tolist(), self.centers.tolist(), strict=True)
        return {
            "pieces": [
                {"name": name, "rotation": rotation, "center": center}
                for name, rotation, center in poses
            ],
            "joins": [
                {
                    "first": self.names[join.first],
                    "second": self.names[join.second],
                    "confidence": join.confidence,
                    "length": join.length,
                }
                for join in self.joins
            ],
        }

    def __str__(self) -> str:
        labels = [
            f"{number}: {replace_unprintable(name)}" for number, name in enumerate(self.names, 1)
        ]
        header = ["Piece", "Joins", "Confidence", "Length, px"]
        rows = [
            [
                labels[join.first],
                labels[join.second],
                f"{join.confidence:.0%}",
                f"{join.length:.0f}",
            ]
            for join in self.joins
        ]
        return f"{format_text_table([header, *rows])}\n\n{_RELIABILITY_NOTE}"


class _Fragment(NamedTuple):
    """A scan in memory, which is `downscale_factor` times smaller than its file."""

    name: str
    scan: FragmentScan
    downscale_factor: int

    @property
    def original_size(self) -> int:
        """The longer side of the fragment's bounding box, in pixels of the file."""
        return max(self.scan.pixels.shape[:2]) * self.downscale_factor

    @property
    def original_area(self) -> float:
        return self.scan.area * self.downscale_factor**2


def solve_scans(
    folder: Path | str,
    *,
    picture: Path | str | None = None,
    out: Path | str | None = None,
    weights: Path | str | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> Reassembly:
    """Reassemble fragments from their scans, with the mend solver.

    Args:
        folder: Directory or zip file with 2 to 60 images at the same scale. Each shows one
            fragment on a transparent or uniform background.
        picture: Image file to write, with a drawing of the assembly.
        out: JSON file to write, with the poses and the joins.
        weights: Directory of a trained mend model, or USER/NAME[@REVISION] on the Hub. The default
            is the shipped model.
        seed: Seed of the randomised search.
        device: A torch device such as `cpu` or `cuda`, or `auto` to use a GPU if available.
        overwrite: Replace `out` if it is the result of an earlier call.

    Returns:
        The pose of each fragment, the joins with their confidences, and the drawing.

    Raises:
        UsageError: If there are too few or too many images, their scales differ greatly, or an
            output path is invalid or already in use.
        GapgenError: If an image is unreadable or does not show exactly one fragment, or `weights`
            cannot be loaded.

    Examples:
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> from skimage import data
        >>> import gapgen
        >>> image = Image.fromarray(data.astronaut())
        >>> puzzle = gapgen.cut(image, grid=2, cut="fracture", rotate="free")
        >>> Path("scans").mkdir()
        >>> for index, piece in enumerate(puzzle.pieces):
        ...     Image.fromarray(piece).save(f"scans/{index}.png")
        >>> reassembly = gapgen.solve_scans("scans", out="poses.json")
        >>> reassembly.centers.shape
        (4, 2)
    """
    output_path = Path(out).expanduser() if out else None
    if picture:
        validate_image_output(picture)
    if output_path:
        validate_output_file(output_path, (".json",), _is_reassembly_file, overwrite=overwrite)
    fragments = _read_fragments(Path(folder).expanduser())
    _validate_fragment_sizes(fragments)

    scale = compute_default_scale([fragment.original_area for fragment in fragments], PIECE_SIZE)
    pieces = _create_pieces(fragments, scale)
    task = Task(pieces, grid=0, rotate="free", mating=True, piece_size=PIECE_SIZE)
    solver = Mend.load(resolve_model_directory(weights) if weights else Mend.shipped, device)
    solution, joins = solver.solve_with_joins(task, np.random.default_rng(seed))

    rotations = np.asarray(solution.rotations)
    centers = np.asarray(solution.centers) / scale
    reassembly = Reassembly(
        names=[fragment.name for fragment in fragments],
        rotations=rotations,
        centers=centers,
        joins=[join._replace(length=join.length / scale) for join in joins],
        image=_draw_reassembly(fragments, rotations, centers, scale),
    )
    if picture:
        save_image(reassembly.image, picture)
    if output_path:
        write_file(output_path, json.dumps(reassembly.to_dict(), indent=1) + "\n")
    return reassembly


def _is_reassembly_file(path: Path) -> bool:
    return path.read_bytes().startswith(b'{\n "pieces": [')


def _read_fragments(scan_path: Path) -> list[_Fragment]:
    """Read the scans in a directory or an archive, except the images that gapgen wrote."""
    with open_file_tree(scan_path) as tree:
        names = [
            name for name in tree if is_fragment_filename(name) and not is_gapgen_image(tree[name])
        ]
        if not 2 <= len(names) <= MAX_PIECE_COUNT:
            raise UsageError(
                f"{scan_path} must be a dataset or contain 2 to {MAX_PIECE_COUNT} scans of "
                f"fragments, got {len(names):,} images."
            )
        fragments = []
        for name in track_progress(names, "Reading", len(names), "scans"):
            scan = read_scan(tree[name], str(scan_path / name))
            downscaled_scan, downscale_factor = scan.downscale_to_fit(_MAX_SCAN_SIZE)
            fragments.append(_Fragment(str(name), downscaled_scan, downscale_factor))
        return fragments


def _validate_fragment_sizes(fragments: list[_Fragment]) -> None:
    largest = max(fragments, key=lambda fragment: fragment.original_size)
    median_size = np.median([fragment.original_size for fragment in fragments])
    if largest.original_size > _MAX_SIZE_RATIO * median_size:
        raise UsageError(
            f"The fragment in {largest.name} measures {largest.original_size:,} px, over "
            f"{_MAX_SIZE_RATIO} times the median of {median_size:,.0f} px. "
            "Scan all fragments at the same scale."
        )


def _create_pieces(fragments: list[_Fragment], scale: float) -> np.ndarray:
    """Return (N, size, size, 4) centred images of `fragments`, at `scale` times the files' size."""
    return pad_and_stack(
        [fragment.scan.create_piece(scale * fragment.downscale_factor, 0) for fragment in fragments]
    )


def _draw_reassembly(
    fragments: list[_Fragment], rotations: np.ndarray, centers: np.ndarray, solver_scale: float
) -> Image.Image:
    """Return a drawing of the assembly, with each fragment's number at its centroid."""
    largest_size = max(fragment.original_size for fragment in fragments)
    assembly_size = np.ptp(centers, axis=0).max() + largest_size
    scale = min(
        _MAX_DRAWING_SIZE / assembly_size,
        max(solver_scale, 1),  # the scans are enlarged no more than they were for the solver
        _MAX_DRAWING_ZOOM * solver_scale,
    )
    pieces = _create_pieces(fragments, scale)
    canvas_centers, canvas_shape = fit_assembly_to_canvas(
        pieces, centers * scale, np.ones(len(pieces), bool)
    )
    bordered_pieces = add_piece_borders(pieces, None, 1)
    image = Image.fromarray(
        composite_pieces(bordered_pieces, rotations, canvas_centers, canvas_shape)
    )
    bounding_box = image.getbbox()

    font = ImageFont.load_default(size=max(max(canvas_shape) // 60, 14))
    drawing = ImageDraw.Draw(image)
    for number, center in enumerate(canvas_centers.tolist(), 1):
        drawing.text(
            center, str(number), "white", font, anchor="mm", stroke_width=2, stroke_fill="black"
        )
    return create_contact_sheet([[("", image.crop(bounding_box))]])
