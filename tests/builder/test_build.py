"""The contents of a built dataset."""

import numpy as np
import pytest
from PIL import Image

import gapgen
from gapgen.cli import main
from gapgen.dataset.schema import decode_row
from gapgen.recipe import create_recipe
from tests.builder.helpers import build_small_dataset, read_all_rows
from tests.support.factories import (
    create_image,
    create_image_directory,
    read_artwork_records,
    read_shard_bytes,
)


@pytest.mark.parametrize(("grid", "piece_size"), [(2, 128), (5, 32), (20, 16)])
def test_pieces_match_source_pixels_at_their_positions(tmp_path, grid, piece_size):
    canvas_size = grid * piece_size
    source = create_image_directory(tmp_path / "images", 1, (canvas_size + 20, canvas_size))
    dataset = build_small_dataset(
        source, tmp_path / "dataset", grid=grid, piece_size=piece_size, shapes="outline"
    )
    (row,) = read_all_rows(dataset)
    # The crop's margin of 10 px is rounded to a JPEG block boundary.
    crop = read_artwork_records(dataset)[row["source_id"]]["crop"]
    assert crop == [16, 0, canvas_size, canvas_size]
    assert row["scale"] == 1
    canvas = np.asarray(Image.open(source / row["source_id"]))[:, 16 : 16 + canvas_size]

    puzzle = decode_row(row)
    assert sorted(puzzle.positions) == list(range(grid**2))
    distinct_masks = {piece[..., 3].tobytes() for piece in puzzle.pieces}
    assert len(distinct_masks) >= 0.98 * grid**2
    for piece, cell, center in zip(puzzle.pieces, puzzle.positions, puzzle.centers, strict=True):
        top = cell // grid * piece_size
        left = cell % grid * piece_size
        cell_pixels = canvas[top : top + piece_size, left : left + piece_size]
        mask = piece[..., 3] == 255
        assert np.array_equal(piece[mask, :3], cell_pixels[mask])
        assert not piece[~mask].any()
        assert tuple(center) == (left + piece_size / 2, top + piece_size / 2)


def test_flat_cells_are_marked_blank(tmp_path):
    image = create_image(0, (48, 48))
    image.paste((200, 180, 90), (0, 0, 48, 32))
    image.save(tmp_path / "image.png")
    (row,) = read_all_rows(build_small_dataset([tmp_path / "image.png"], tmp_path / "dataset"))
    assert row["blank"] == [cell < 2 for cell in row["positions"]]


def test_puzzle_depends_on_seed_but_not_on_n_or_per_image(image_directory, small_dataset, tmp_path):
    def build_rows(name, **settings):
        dataset = build_small_dataset(image_directory, tmp_path / name, **settings)
        return {row["id"]: row for row in read_all_rows(dataset)}

    all_rows = build_rows("all", per_image=2)
    assert len(all_rows) == 80
    assert all(row == all_rows[row["id"]] for row in read_all_rows(small_dataset))
    assert all(row == all_rows[row_id] for row_id, row in build_rows("subset", n=10).items())
    assert all_rows.keys().isdisjoint(build_rows("reseeded", n=10, seed=1))


def test_empty_splits_are_omitted(related_datasets):
    summary = gapgen.info(related_datasets[0])
    assert len(summary.rows) == 1
    assert [path.name for path in summary.path.iterdir() if path.is_dir()] == list(summary.rows)


def test_only_reproduces_shards_of_full_build(image_directory, tmp_path):
    settings = {"n": 14, "distractors": 1}
    full_dataset = build_small_dataset(image_directory, tmp_path / "full", **settings)
    test_dataset = build_small_dataset(image_directory, tmp_path / "test", only="test", **settings)
    assert read_shard_bytes(test_dataset) == {
        path: content
        for path, content in read_shard_bytes(full_dataset).items()
        if path.startswith("test/")
    }
    result = gapgen.rebuild(test_dataset, tmp_path / "rebuilt", source=image_directory, workers=1)
    assert result.differing_shards == []


def test_shipped_recipe_and_default_output_work_in_any_directory(tmp_path, monkeypatch):
    source = create_image_directory(tmp_path / "images", 1)
    monkeypatch.chdir(tmp_path)
    assert create_recipe("damage-4").cut == "fracture"
    flags = ["--source", str(source), "--n", "all", "--piece-size", "16", "--workers", "1"]
    assert main(["build", "--recipe", "gap-3", *flags]) == 0
    assert main(["build", "--grid", "2x4", *flags]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"images", "gap-3", "gap-2x4"}


def test_workers_cannot_be_combined_with_scheduler(image_directory, tmp_path):
    with pytest.raises(gapgen.UsageError, match="cannot be combined with --scheduler"):
        build_small_dataset(image_directory, tmp_path / "dataset", workers=2, scheduler="unused")
