import cv2
import numpy as np
import pytest

from gapgen.puzzle import Puzzle
from gapgen.validation.sampling import SampledPuzzle
from gapgen.validation.shortcuts.probes import run_order_probes, run_piece_probes, run_probes
from tests.support.cutting import create_spec
from tests.validation.stages import FRACTURE_SETTINGS, WORN_GRID_SETTINGS, scan_with_sample

PIECE_SIZE = 48
SORTED_CELLS = np.arange(25)


def get_failed_names(probes):
    return {probe.name.removeprefix("Guessing ") for probe in probes if probe.status == "failed"}


def draw_permutations(puzzle_count, cell_count=25, seed=0):
    sorted_positions = np.tile(np.arange(cell_count), (puzzle_count, 1))
    return list(np.random.default_rng(seed).permuted(sorted_positions, axis=1))


def move_cell_0_first(positions):
    return np.concatenate([[0], positions[positions != 0]])


@pytest.mark.parametrize(
    "puzzle_positions",
    [
        pytest.param([SORTED_CELLS] * 12, id="unshuffled"),
        pytest.param(draw_permutations(1) * 12, id="same permutation"),
        pytest.param(list(map(move_cell_0_first, draw_permutations(200))), id="fixed first piece"),
        pytest.param(draw_permutations(170) + [SORTED_CELLS] * 30, id="one split unshuffled"),
    ],
)
def test_predictable_piece_order_fails(puzzle_positions):
    probes = run_order_probes(puzzle_positions, create_spec())
    assert get_failed_names(probes) == {"cell from place in the list"}


def test_significant_accuracy_below_the_limit_passes():
    [probe] = run_order_probes(draw_permutations(19_800) + [SORTED_CELLS] * 200, create_spec())
    assert probe.p_value < 1e-6
    assert probe.chance < probe.accuracy < probe.limit
    assert probe.status == "passed"


def test_insignificant_accuracy_above_the_limit_passes():
    spec = create_spec(grid=2)
    probes = [run_order_probes(draw_permutations(20, 4, seed), spec)[0] for seed in range(400)]
    assert any(probe.accuracy >= probe.limit for probe in probes)
    assert {probe.status for probe in probes} == {"passed"}


def test_fewer_than_10_puzzles_are_not_checked():
    [probe] = run_order_probes([SORTED_CELLS] * 9, create_spec())
    assert probe.status == "not checked"


def test_distractors_at_fixed_indices_fail():
    puzzle_positions = [np.append(cells, [-1, -1]) for cells in draw_permutations(40, 9)]
    probes = run_order_probes(puzzle_positions, create_spec(grid=3, distractors=2))
    assert get_failed_names(probes) == {"distractor from place in the list"}


def create_noise_disk(rng):
    piece = rng.integers(0, 256, (PIECE_SIZE, PIECE_SIZE, 4), np.uint8)
    center = rng.integers(23, 26, 2).tolist()
    radius = int(rng.integers(15, 20))
    piece[..., 3] = cv2.circle(np.zeros(piece.shape[:2], np.uint8), center, radius, 255, -1)
    return piece


def find_failing_piece_probes(add_cue, **settings):
    """Probe puzzles whose pieces are `add_cue(disk, cell, angle)`, for disks of noise."""
    spec = create_spec(grid=3, piece_size=PIECE_SIZE, **settings)
    rng = np.random.default_rng(0)
    sampled_puzzles = []
    for _ in range(50):
        cells = rng.permutation([*range(9), *[-1] * spec.distractors])
        angles = rng.uniform(0, 360, len(cells))
        if spec.rotate == "quarter":
            angles -= angles % 90
        pieces = [
            add_cue(create_noise_disk(rng), cell, angle)
            for cell, angle in zip(cells, angles, strict=True)
        ]
        puzzle = Puzzle(np.array(pieces), cells, angles, grid=3)
        sampled_puzzles.append(SampledPuzzle.from_puzzle(puzzle, "train", spec))
    return get_failed_names(run_piece_probes(sampled_puzzles, spec))


def flatten_top(piece):
    piece[:14] = 0
    return piece


def blur_colour(piece):
    piece[..., :3] = cv2.GaussianBlur(piece[..., :3], (3, 3), 0.5)
    return piece


def test_straight_edge_on_border_pieces_fails():
    def add_cue(piece, cell, angle):
        return piece if cell == 4 else flatten_top(piece)

    assert "border from shape" in find_failing_piece_probes(add_cue)


def test_column_dependent_offset_fails():
    def add_cue(piece, cell, angle):
        return np.roll(piece, cell % 3 * 2, axis=1)

    assert "cell from shape" in find_failing_piece_probes(add_cue)


def test_distinct_distractor_shape_fails():
    def add_cue(piece, cell, angle):
        return flatten_top(piece) if cell < 0 else piece

    assert find_failing_piece_probes(add_cue, distractors=2) == {"distractor from shape"}


def test_shape_with_canonical_orientation_fails():
    def add_cue(piece, cell, angle):
        return np.rot90(flatten_top(piece), int(angle // 90))

    assert find_failing_piece_probes(add_cue, rotate="quarter") == {"quarter turn from shape"}


def test_blur_on_rotated_pieces_only_fails():
    def add_cue(piece, cell, angle):
        return blur_colour(piece) if angle else piece

    assert find_failing_piece_probes(add_cue, rotate="quarter") == {"quarter turn from blur"}


def test_blur_and_border_contact_on_diagonal_pieces_fail():
    def add_cue(piece, cell, angle):
        if 22.5 < angle % 90 < 67.5:
            piece = blur_colour(piece)
            piece[22:26, :24, 3] = 255
        return piece

    failed_names = find_failing_piece_probes(add_cue, rotate="free")
    assert failed_names >= {"tilt from blur", "tilt from frame"}


def test_oriented_image_content_passes():
    """Stripes rotate with the piece, and are a legitimate orientation cue, like a horizon."""
    y, x = np.mgrid[:PIECE_SIZE, :PIECE_SIZE]
    rng = np.random.default_rng(1)

    def add_stripes(piece, cell, angle):
        distance = x * np.cos(np.radians(angle)) + y * np.sin(np.radians(angle))
        stripes = 100 + 90 * np.sin(distance * rng.uniform(0.3, 2) + rng.uniform(0, 7))
        piece[..., :3] = piece[..., :3] // 8 + stripes[..., None].astype(np.uint8)
        return piece

    assert find_failing_piece_probes(add_stripes, rotate="free") == set()


@pytest.mark.parametrize(
    ("settings", "probe_count"), [(WORN_GRID_SETTINGS, 10), (FRACTURE_SETTINGS, 13)]
)
def test_damage_effects_introduce_no_shortcut(get_dataset, settings, probe_count):
    scan, spec = scan_with_sample(get_dataset(**settings))
    probes = run_probes(scan, spec)
    assert len(probes) == probe_count
    assert get_failed_names(probes) == set()
