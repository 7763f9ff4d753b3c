import numpy as np
import pytest

import gapgen
from gapgen.images.geometry.contacts import compute_overlap_fraction, count_connected_components
from gapgen.images.geometry.pose import to_complex
from gapgen.recipe import create_recipe
from gapgen.render.cuts.fracture import Fracture
from gapgen.validation.real_puzzles import load_shipped_puzzles
from gapgen.validation.shapes.assemblies import measure_assembly
from tests.support.cutting import get_masks
from tests.support.factories import create_image


@pytest.mark.parametrize(
    ("settings", "seed_count"),
    [
        ({"pieces": "2-20", "piece_size": 16, "erosion": 2}, 5),
        ({"pieces": 100, "piece_size": 24}, 2),
        ({"pieces": "2-7", "piece_size": 48, "erosion": 1, "rotate": "free"}, 5),
    ],
)
def test_pieces_are_connected_and_do_not_overlap(settings, seed_count):
    recipe = create_recipe(cut="fracture", **settings)
    min_count, max_count = recipe.piece_range
    for seed in range(seed_count):
        puzzle = gapgen.cut(create_image(0), recipe, seed=seed)
        outlines = [to_complex(outline) for outline in gapgen.outlines(puzzle, solved=True)]
        assert min_count <= len(puzzle.pieces) <= max_count
        assert count_connected_components(puzzle) == 1
        assert get_masks(puzzle).any((1, 2)).all()
        assert compute_overlap_fraction(outlines) < 0.04


def test_uneroded_pieces_mate_without_gap_or_overlap():
    puzzle = gapgen.cut(create_image(3), cut="fracture", pieces=6)
    assembly = np.asarray(gapgen.assemble(puzzle))
    assert np.count_nonzero(assembly[..., 3]) == get_masks(puzzle).sum()
    long_contacts = [contact for contact in gapgen.contacts(puzzle) if contact.length > 60]
    assert max(np.median(contact.gaps) for contact in long_contacts) < 1.5


def test_repair_recipe_has_eight_pieces_on_average():
    recipe = create_recipe("repair")
    rng = np.random.default_rng(0)
    piece_counts = [Fracture().sample_piece_count(recipe, rng) for _ in range(4000)]
    assert np.mean(piece_counts) == pytest.approx(8, abs=0.4)


def test_repair_recipe_matches_statistics_of_real_puzzles():
    real_statistics = load_shipped_puzzles().figures
    piece_counts = real_statistics[:, 0].astype(int).tolist()
    image = create_image(0)
    puzzles = (
        gapgen.cut(image, "repair", pieces=piece_count, seed=seed, rotate="none", fade=0)
        for seed, piece_count in enumerate(piece_counts)
    )
    statistics = [measure_assembly(puzzle) for puzzle in puzzles]
    assert np.mean(statistics, 0) == pytest.approx(real_statistics.mean(0), rel=0.25)
