"""Puzzles whose layout is not a valid spec give a `UsageError`."""

from dataclasses import replace

import pytest

import gapgen
from gapgen.dataset.spec_inference import infer_spec
from tests.support.factories import create_image


def test_negative_row_count_is_a_usage_error():
    puzzle = gapgen.cut(create_image(0), grid=2, piece_size=16, shapes="square")
    with pytest.raises(gapgen.UsageError, match="rows = -2"):
        infer_spec([replace(puzzle, rows=-2)])
