import json

import numpy as np
import pytest
from PIL import Image

import gapgen
from gapgen.cli import main
from gapgen.render.drawing import RED
from tests.support.factories import create_image_directory


def test_command_prints_json_or_tables(
    tiny_dataset, ground_truth, swapped_positions, swapped_scores, tmp_path, capsys
):
    path = tmp_path / "predictions.npz"
    np.savez(path, predictions=swapped_positions, targets=ground_truth["predictions"], grid_size=3)
    assert main(["evaluate", str(tiny_dataset), str(path), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["pa"], summary["aa"], summary["sra"]) == swapped_scores
    low, high = summary["intervals"]["aa"]
    assert low < summary["aa"] < high <= 100
    assert summary["artworks"] * 2 == summary["puzzles"]
    assert summary["chance"]["aa"] == pytest.approx(100 / 9)
    assert summary["forgiving_blanks"]["aa"] >= summary["aa"]

    assert main(["evaluate", str(tiny_dataset), str(path)]) == 0
    assert f"{summary['sra']:.1f} [" in capsys.readouterr().out


def test_ground_truth_with_rotations_and_distractors_scores_100(damaged_dataset, read_ground_truth):
    summary = gapgen.evaluate(damaged_dataset, read_ground_truth(damaged_dataset)).to_dict()
    for metric in ("pa", "aa", "sra", "distractors_left_out"):
        assert summary[metric] == 100


def test_missing_rotations_default_to_zero(damaged_dataset, read_ground_truth, capsys):
    ground_truth = read_ground_truth(damaged_dataset)
    positions = ground_truth["predictions"]
    evaluation = gapgen.evaluate(damaged_dataset, {"predictions": positions})
    assert "0 degrees is assumed" in capsys.readouterr().err
    is_unrotated = ground_truth["rotations"][positions >= 0] == 0
    assert evaluation.aa == pytest.approx(100 * is_unrotated.mean())
    assert evaluation.variants["ignoring_rotations"].pa == 100


def test_rotated_and_translated_assembly_is_scored_and_drawn_as_correct(
    fractured_dataset, read_ground_truth, tmp_path
):
    ground_truth = read_ground_truth(fractured_dataset)
    points = ground_truth["centers"] @ [1, 1j] * np.exp(1j * np.radians(35)) + 900
    centers = np.stack([points.real, points.imag], axis=-1)
    centers[ground_truth["predictions"] < 0] = -1
    predictions = {"centers": centers, "rotations": ground_truth["rotations"] + 35}
    image_path = tmp_path / "results.png"
    summary = gapgen.evaluate(fractured_dataset, predictions, picture=image_path).to_dict()
    assert (summary["pa"], summary["q_pos"], summary["neighbour_f1"]) == (None, 100, 100)
    assert summary["translation_error"] < 0.01
    assert summary["rotation_error"] < 0.01

    first_panel_row = np.asarray(Image.open(image_path), float)[54:110]
    predicted_panel, true_panel, _, _ = np.split(first_panel_row, 4, axis=1)
    assert np.abs(predicted_panel - true_panel).mean() < 6


def test_departments_are_scored_separately(build_dataset, read_ground_truth, tmp_path):
    image_directory = create_image_directory(tmp_path / "images", 3)
    (image_directory / "metadata.csv").write_text(
        "file_name,department\n000.bmp,Prints\n001.bmp,Arms\n002.bmp,Prints"
    )
    dataset = build_dataset(source=image_directory, splits="test")
    predictions = read_ground_truth(dataset)
    is_prints_department = predictions["departments"] == "Prints"
    positions = predictions["predictions"]
    positions[is_prints_department] = (positions[is_prints_department] + 1) % 9
    evaluation = gapgen.evaluate(dataset, predictions)
    actual = [(name, scores.puzzles, scores.aa) for name, scores in evaluation.departments.items()]
    assert actual == [("Prints", 2, 0), ("Arms", 1, 100)]
    assert "Prints (2)" in str(evaluation)


def test_picture_outlines_incorrect_pieces_in_the_worst_column(
    tiny_dataset, swapped_positions, tmp_path
):
    image_path = tmp_path / "results.png"
    gapgen.evaluate(tiny_dataset, {"predictions": swapped_positions}, picture=image_path)
    is_red = np.abs(np.asarray(Image.open(image_path), int) - RED).max(axis=-1) < 12
    best_column, worst_column = np.array_split(is_red, 2, axis=1)
    assert worst_column.sum() > 5 * best_column.sum() + 100


def test_export_and_import_preserve_artworks_and_intervals(tiny_dataset, tmp_path):
    gapgen.export(tiny_dataset, tmp_path / "export", split="test")
    imported = gapgen.import_dataset(tmp_path / "export", tmp_path / "imported", workers=1).path
    predictions = gapgen.solve(tiny_dataset, "greedy")
    expected = gapgen.evaluate(tiny_dataset, predictions)
    actual = gapgen.evaluate(imported, predictions)
    assert actual.artworks == expected.artworks == expected.puzzles // 2
    assert actual.estimates == expected.estimates
