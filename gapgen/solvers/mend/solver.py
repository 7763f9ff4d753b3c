"""The mend solver's training and inference entry points."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from diffusers.configuration_utils import register_to_config

from gapgen.errors import UsageError
from gapgen.images.geometry.pose import to_xy
from gapgen.puzzle import Puzzle
from gapgen.solvers.interface import Solution, Task
from gapgen.solvers.learned import LearnedSolver
from gapgen.solvers.mend.assembly import Assembly
from gapgen.solvers.mend.contours import PIECE_SIZE, Contours
from gapgen.solvers.mend.joins import Poses
from gapgen.solvers.mend.loss import compute_puzzle_loss
from gapgen.solvers.mend.network import MendNetwork
from gapgen.solvers.mend.objective import compute_evidence
from gapgen.solvers.mend.scorer import JoinScorer
from gapgen.solvers.mend.search import AssemblySearch
from gapgen.solvers.muon import Muon, compute_trapezoidal_schedule
from gapgen.solvers.settings import TrainingSettings
from gapgen.spec import MATING_FRAME_CELLS, Spec

MAX_PIECE_COUNT = 60

_SEARCH_ITERATIONS_PER_PIECE = 3
_MAX_SEARCH_ITERATIONS = 30
_RESIZE_TOLERANCE = 0.1  # pieces within this fraction of PIECE_SIZE are not resized
_CANVAS_MARGIN = 2  # pixels
_GROUP_SPACING = PIECE_SIZE / 3  # pixels

# The probability that a training puzzle is shown in uniform grey, so that only its shapes count.
_LOOSE_COLOUR_DROPOUT = 0.25
_GRID_COLOUR_DROPOUT = _LOOSE_COLOUR_DROPOUT / 4

# The constructor arguments for each `network_size`.
_NETWORK_SIZES: dict[str, dict[str, int]] = {
    "small": {"width": 48, "join_width": 20},
    "base": {},
    "large": {"width": 192, "join_width": 80},
}

_FRACTURE_SETTINGS = {"cut": "fracture", "rotate": "free", "mean_pieces": 0}
_LOOSE_SETTINGS = {**_FRACTURE_SETTINGS, "grid": 5, "pieces": "3-9", "fade": 0.6}
_GRID_SETTINGS = {**_FRACTURE_SETTINGS, "grid": 3, "pieces": 0, "fade": 0}


class Join(NamedTuple):
    """Two pieces that touch in a solution.

    Attributes:
        first: The index of one piece.
        second: The index of the other piece.
        confidence: The estimated probability that the join is correct, from 0 to 1.
        length: The length of the contact, in pixels of the input images.
    """

    first: int
    second: int
    confidence: float
    length: float


class Mend(LearnedSolver):
    """Finds the free poses of fragments from their contours and colours."""

    defaults = TrainingSettings(
        steps=7000, batch=3, learning_rate=3e-3, weight_decay=0.05, network_size="base"
    )
    shipped = Path(__file__).parent / "weights"
    mix = (
        *[{**_LOOSE_SETTINGS, "erosion": erosion} for erosion in (1, 2, 3, 3, 3, 4)],
        {**_LOOSE_SETTINGS, "erosion": 2, "wear": 0.2, "fade": 0.3},
        {**_LOOSE_SETTINGS, "erosion": 0, "fade": 0},
        _GRID_SETTINGS,
        *[{**_GRID_SETTINGS, "erosion": 3, "wear": 0.3}] * 2,
        *[{**_GRID_SETTINGS, "erosion": 3, "wear": 0.5}] * 2,
        {**_GRID_SETTINGS, "erosion": 4, "wear": 0.8, "missing": 2, "distractors": 1},
    )

    @register_to_config
    def __init__(self, width: int = 96, join_width: int = 40) -> None:
        """Create a model with random weights.

        Args:
            width: Number of hidden features of a contour point.
            join_width: Number of hidden features of a point in a join's window.
        """
        super().__init__()
        self.network = MendNetwork(point_width=width, join_width=join_width)

    @classmethod
    def untrained(cls, spec: Spec, training: TrainingSettings) -> Self:
        """Return a model of `training.network_size` with random weights."""
        return cls(**_NETWORK_SIZES[training.network_size or "base"])

    def optimiser(self, weight_decay: float) -> torch.optim.Optimizer:
        return Muon(self.parameters(), weight_decay)

    def schedule(self, progress: float) -> float:
        return compute_trapezoidal_schedule(progress)

    def loss(self, puzzles: Sequence[Puzzle]) -> torch.Tensor:
        with torch.autocast(self.device.type, enabled=False):
            return torch.stack([self._compute_augmented_loss(puzzle) for puzzle in puzzles]).mean()

    def solve(self, task: Task, rng: np.random.Generator) -> Solution:
        solution, _ = self.solve_with_joins(task, rng)
        return solution

    @torch.inference_mode()
    def solve_with_joins(self, task: Task, rng: np.random.Generator) -> tuple[Solution, list[Join]]:
        """Return the solution of `task`, and its joins in descending order of confidence."""
        piece_count = len(task.pieces)
        if piece_count > MAX_PIECE_COUNT:
            raise UsageError(
                f"mend solves puzzles of up to {MAX_PIECE_COUNT} pieces, got {piece_count}."
            )
        pieces, scale = _resize_pieces(task.pieces, task.piece_size)
        contours = Contours(pieces)
        scorer = JoinScorer(self.network, contours)
        candidates = scorer.find_candidates(is_upright=task.rotate == "none")
        search = AssemblySearch(scorer, candidates, task.distractors, rng)
        assembly = search.find_best_assembly(
            min(_SEARCH_ITERATIONS_PER_PIECE * piece_count, _MAX_SEARCH_ITERATIONS)
        )

        is_placed = ~_select_distractors(assembly, task.distractors)
        poses = _arrange_groups(assembly, contours)
        solution = Solution(
            rotations=np.degrees(np.angle(poses.rotation)) % 360,
            centers=np.where(is_placed[:, None], to_xy(poses.translation) / scale, -1),
        )
        placed_joins = assembly.joins[
            is_placed[assembly.joins.first_piece] & is_placed[assembly.joins.second_piece]
        ]
        joins = map(
            Join,
            placed_joins.first_piece.tolist(),
            placed_joins.second_piece.tolist(),
            search.compute_confidences(placed_joins).tolist(),
            (placed_joins.contact_length / scale).tolist(),
            strict=True,
        )
        return solution, sorted(joins, key=lambda join: -join.confidence)

    def _compute_augmented_loss(self, puzzle: Puzzle) -> torch.Tensor:
        """Return the loss on `puzzle`, after a random vertical flip and random colour dropout."""
        if puzzle.adjacency is None:
            raise UsageError(
                "mend trains on pieces that share their edges, got puzzles without adjacency "
                "labels. Use --cut fracture."
            )
        pieces = puzzle.pieces
        rotation_degrees = puzzle.rotations
        centers = puzzle.centers
        if torch.rand(()) < 0.5:
            pieces = pieces[:, ::-1].copy()
            rotation_degrees = -rotation_degrees
            centers = centers * (1, -1)
        if torch.rand(()) < (_GRID_COLOUR_DROPOUT if puzzle.grid else _LOOSE_COLOUR_DROPOUT):
            pieces = _fill_with_grey(pieces, grey_level=int(torch.randint(40, 220, ())))
        return compute_puzzle_loss(
            self.network, Contours(pieces), rotation_degrees, centers, puzzle.is_target_piece
        )


def _fill_with_grey(pieces: np.ndarray, grey_level: int) -> np.ndarray:
    """Return RGBA `pieces` with every visible pixel set to an opaque `grey_level`."""
    # One uint32 for each pixel is faster than four uint8 channels.
    (grey_pixel,) = np.array([grey_level, grey_level, grey_level, 255], np.uint8).view(np.uint32)
    return np.where(pieces[..., 3:] > 0, grey_pixel, 0).view(np.uint8)


def _resize_pieces(pieces: np.ndarray, piece_size: int) -> tuple[np.ndarray, float]:
    """Return `pieces` resized from `piece_size` to `PIECE_SIZE`, and the scale factor.

    If `piece_size` is 0, it is inferred from the size of the images.
    """
    image_size = pieces.shape[1]
    piece_size = piece_size or image_size // MATING_FRAME_CELLS
    new_size = round(image_size * PIECE_SIZE / piece_size)
    if abs(new_size - image_size) < _RESIZE_TOLERANCE * image_size:
        return pieces, 1.0
    interpolation = cv2.INTER_AREA if new_size < image_size else cv2.INTER_LINEAR
    resized_pieces = []
    for piece in pieces:
        premultiplied = cv2.resize(
            piece.astype(np.float32), (new_size, new_size), interpolation=interpolation
        )
        # Make each pixel either opaque, with its full colour, or transparent.
        alpha = premultiplied[..., 3:]
        gain = np.where(alpha > 127, 255, 0) / alpha.clip(1)
        resized_pieces.append(np.rint(premultiplied * gain))
    return np.stack(resized_pieces).clip(0, 255).astype(np.uint8), new_size / image_size


def _select_distractors(assembly: Assembly, distractor_count: int) -> np.ndarray:
    """Return a mask of the `distractor_count` pieces to omit from the solution.

    Pieces outside the largest group come first, then those whose joins have the least evidence.
    """
    joins = assembly.joins
    group_labels = assembly.compute_group_labels()
    is_in_largest_group = group_labels == np.bincount(group_labels).argmax()
    join_evidence = compute_evidence(joins).clip(0)
    joined_pieces = np.concatenate([joins.first_piece, joins.second_piece])
    is_distractor = np.zeros(len(group_labels), bool)
    for _ in range(distractor_count):
        is_removed_join = is_distractor[joins.first_piece] | is_distractor[joins.second_piece]
        remaining_evidence = np.where(is_removed_join, 0, join_evidence)
        piece_evidence = np.bincount(
            joined_pieces, np.tile(remaining_evidence, 2), len(group_labels)
        )
        is_distractor[np.lexsort((piece_evidence, is_in_largest_group, is_distractor))[0]] = True
    return is_distractor


def _arrange_groups(assembly: Assembly, contours: Contours) -> Poses:
    """Return the pieces' poses on one canvas, with the groups in a row by descending area.

    Each group is rotated so that the area-weighted mean rotation of its pieces is 0.
    """
    group_labels = assembly.compute_group_labels()
    piece_indices = contours.piece_indices
    rotations = assembly.rotations.copy()
    translations = assembly.translations.copy()
    group_left = 0.0
    for label in np.argsort(-np.bincount(group_labels, contours.areas)):
        is_member = group_labels == label
        group_rotation = np.exp(-1j * np.angle(rotations[is_member] @ contours.areas[is_member]))
        rotations[is_member] *= group_rotation
        translations[is_member] *= group_rotation
        all_points = rotations[piece_indices] * contours.points + translations[piece_indices]
        points = all_points[is_member[piece_indices]]
        translations[is_member] += complex(
            group_left + _CANVAS_MARGIN - points.real.min(), _CANVAS_MARGIN - points.imag.min()
        )
        group_left += np.ptp(points.real) + _GROUP_SPACING
    return Poses(rotations, translations)
