import pytest

import gapgen
from gapgen.render.distractors import select_distractor_sources, validate_distractor_sources

RECIPE = gapgen.Recipe(distractors=2)


@pytest.mark.parametrize("artwork_count", [2, 5, 17])
def test_two_epochs_use_every_other_artwork_and_never_the_target(artwork_count):
    artworks = range(artwork_count)
    for target_index in artworks:
        first, second = (
            select_distractor_sources(RECIPE, artworks, target_index, epoch) for epoch in (0, 1)
        )
        assert len(set(first)) == len(first) == min(8, artwork_count - 1)
        assert {*first, *second} == set(artworks) - {target_index}


def test_split_requires_two_artworks_only_with_distractors():
    validate_distractor_sources(gapgen.Recipe(), "test", 1)
    validate_distractor_sources(RECIPE, "test", 2)
    with pytest.raises(gapgen.GapgenError, match="test has only one"):
        validate_distractor_sources(RECIPE, "test", 1)
