import numpy as np
import pytest

import gapgen
from gapgen.artwork import Artwork
from gapgen.dataset.schema import decode_row, encode_row, normalise_column_name
from tests.support.factories import create_image


@pytest.mark.parametrize("cut", ["grid", "fracture"])
def test_decode_row_inverts_encode_row(cut):
    puzzle = gapgen.cut(create_image(0), grid=3, piece_size=32, cut=cut)
    artwork = Artwork("vase.jpg", photo="", sha256="", metadata={"title": "Vase"})

    decoded = decode_row(encode_row("name", puzzle, artwork, scale=1.0))

    np.testing.assert_equal(decoded.to_columns(), puzzle.to_columns())
    assert decoded.id.startswith("name-px")
    assert decoded.source_id == "vase.jpg"
    assert decoded.metadata == {"title": "Vase"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Object Name", "object_name"),
        ("ID", "original_id"),
        ("mask", "original_mask"),
        ("?", "text"),
    ],
)
def test_column_names_are_snake_case_and_never_reserved(name, expected):
    assert normalise_column_name(name) == expected
