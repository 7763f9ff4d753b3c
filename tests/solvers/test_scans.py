"""Reassembling fragments from their scans."""

import json
from pathlib import Path

import pytest
from PIL import Image
from skimage import data

import gapgen
from gapgen.cli import main


@pytest.fixture(scope="module")
def puzzle():
    image = Image.fromarray(data.astronaut())
    return gapgen.cut(image, cut="fracture", rotate="free", grid=2, piece_size=200, seed=1)


def write_scans(directory, pieces, background_colour):
    """Write images of different sizes: JPEG on `background_colour`, or transparent PNG if None."""
    for index, piece in enumerate(pieces):
        fill_colour = (*background_colour, 255) if background_colour else 0
        scan = Image.new("RGBA", (500 + 40 * index, 460), fill_colour)
        scan.alpha_composite(Image.fromarray(piece), (10 * index, 30))
        if background_colour:
            scan.convert("RGB").save(directory / f"{index}.jpg", quality=92)
        else:
            scan.save(directory / f"{index}.png")


@pytest.mark.parametrize("background_colour", [None, (20, 160, 230)])
def test_solve_command_reassembles_scans(puzzle, tmp_path, capsys, background_colour):
    write_scans(tmp_path, puzzle.pieces, background_colour)
    result_path = tmp_path / "result.json"
    assert main(["solve", str(tmp_path), "--out", str(result_path)]) == 0
    assert "Confidence" in capsys.readouterr().out

    reassembly = json.loads(result_path.read_text())
    solution = gapgen.Solution(
        rotations=[piece["rotation"] for piece in reassembly["pieces"]],
        centers=[piece["center"] for piece in reassembly["pieces"]],
    )
    assert gapgen.score(puzzle, solution)["q_pos"] > 88
    best_join = reassembly["joins"][0]
    first_index, second_index = (int(Path(best_join[key]).stem) for key in ("first", "second"))
    assert puzzle.adjacency[first_index, second_index]


def test_drawing_in_the_scan_directory_is_not_read_as_a_scan(puzzle, tmp_path):
    write_scans(tmp_path, puzzle.pieces[:2], background_colour=None)
    drawing_path = tmp_path / "assembly.png"
    assert main(["solve", str(tmp_path), "--picture", str(drawing_path)]) == 0
    assert drawing_path.is_file()
    assert gapgen.solve_scans(tmp_path, picture=drawing_path).names == ["0.png", "1.png"]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (Image.new("RGB", (64, 64)), "shows no fragment"),
        (Image.fromarray(data.astronaut()), "plain background"),
    ],
)
def test_error_names_the_scan_without_a_fragment(tmp_path, image, message):
    image.save(tmp_path / "a.png")
    image.save(tmp_path / "b.png")
    with pytest.raises(gapgen.GapgenError, match=rf"a\.png .*{message}"):
        gapgen.solve_scans(tmp_path)


def test_single_scan_is_rejected(puzzle, tmp_path):
    write_scans(tmp_path, puzzle.pieces[:1], background_colour=None)
    with pytest.raises(gapgen.UsageError, match="2 to 60 scans of fragments, got 1"):
        gapgen.solve_scans(tmp_path)


def test_scans_at_different_scales_are_rejected(tmp_path):
    for name, size in {"a": 10, "b": 10, "c": 130}.items():
        scan = Image.new("RGBA", (140, 140))
        scan.paste("red", (0, 0, size, size))
        scan.save(tmp_path / f"{name}.png")
    with pytest.raises(gapgen.UsageError, match=r"c\.png measures 130 px.*same scale"):
        gapgen.solve_scans(tmp_path)
