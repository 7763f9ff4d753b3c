"""Each prediction file format, read through `evaluate`."""

import json

import numpy as np
import pytest

import gapgen


def format_quoted_list_csv(rows):
    return ["id,predictions", *(f'{puzzle_id},"{cells}"' for puzzle_id, cells in rows)]


def format_spreadsheet_csv(rows):
    lines = [f"{puzzle_id};{np.array(cells)}" for puzzle_id, cells in rows]
    return ["\ufeffPuzzle ID;Positions", *lines]


def format_per_piece_csv(rows):
    lines = [
        f"{puzzle_id},{piece_index},{cells[piece_index]}"
        for puzzle_id, cells in rows
        for piece_index in reversed(range(len(cells)))
    ]
    return ["id,piece,position", *lines]


def format_json_lines(rows):
    return [json.dumps({"id": puzzle_id, "predictions": cells}) for puzzle_id, cells in rows]


@pytest.mark.parametrize(
    ("filename", "format_lines"),
    [
        ("predictions.csv", format_quoted_list_csv),
        ("predictions.csv", format_spreadsheet_csv),
        ("predictions.csv", format_per_piece_csv),
        ("predictions.jsonl", format_json_lines),
    ],
)
def test_text_formats_are_matched_by_id(
    tiny_dataset, ground_truth, swapped_positions, swapped_scores, tmp_path, filename, format_lines
):
    rows = list(zip(ground_truth["ids"], swapped_positions.tolist(), strict=True))
    path = tmp_path / filename
    path.write_text("\n".join(format_lines(rows[::-1])), encoding="utf-8")
    evaluation = gapgen.evaluate(tiny_dataset, path)
    assert (evaluation.pa, evaluation.aa, evaluation.sra) == swapped_scores


def test_decimal_comma_is_parsed_unless_it_is_ambiguous(tiny_dataset, ground_truth, tmp_path):
    def evaluate_rotation(rotation_text):
        rows = zip(ground_truth["ids"], ground_truth["predictions"], strict=True)
        lines = [
            f"{puzzle_id};{piece_index};{cell};{rotation_text}"
            for puzzle_id, cells in rows
            for piece_index, cell in enumerate(cells)
        ]
        path = tmp_path / "predictions.csv"
        path.write_text("\n".join(["id;piece;position;rotation", *lines]))
        return gapgen.evaluate(tiny_dataset, path)

    assert evaluate_rotation("9,9").aa == 100
    assert evaluate_rotation("-0,125").aa == 100
    assert evaluate_rotation("10,1").aa == 0
    with pytest.raises(gapgen.GapgenError, match=r"line 2: .*1,250.*thousands"):
        evaluate_rotation("1,250")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,piece,position\na,0,1\na,2,0", "line 2: .* piece indices 0 to 1"),
        ("id,piece,position\na,0,1\na,1,", "line 3: each piece needs a number"),
        ("id,piece,x\na,0,1", "columns x and y, got only x"),
        ("id,x,y\na,1,1", "require one row per piece"),
        ("id,predictions\na,one two", "expected a list of numbers"),
    ],
)
def test_malformed_csv_is_rejected(tiny_dataset, tmp_path, content, message):
    path = tmp_path / "predictions.csv"
    path.write_text(content)
    with pytest.raises(gapgen.GapgenError, match=message):
        gapgen.evaluate(tiny_dataset, path)


def test_bare_array_requires_direction(tiny_dataset, swapped_positions, swapped_scores, tmp_path):
    path = tmp_path / "layouts.npy"
    np.save(path, swapped_positions.argsort(axis=1))
    with pytest.raises(gapgen.UsageError, match="--direction"):
        gapgen.evaluate(tiny_dataset, path)
    for predictions, direction in [(path, "cell-to-piece"), (swapped_positions, "piece-to-cell")]:
        evaluation = gapgen.evaluate(tiny_dataset, predictions, direction=direction)
        assert (evaluation.pa, evaluation.aa, evaluation.sra) == swapped_scores


def test_invalid_files_are_rejected(tiny_dataset, swapped_positions, tmp_path):
    np.savez(tmp_path / "short.npz", predictions=swapped_positions[1:])
    np.savez(tmp_path / "unknown_key.npz", answers=swapped_positions)
    np.savez(tmp_path / "other_grid.npz", predictions=swapped_positions, grid_size=5)
    np.savez(tmp_path / "pickled.npz", predictions=swapped_positions.astype(object))
    archive = bytearray((tmp_path / "short.npz").read_bytes())
    (tmp_path / "truncated.npz").write_bytes(archive[:200])
    archive[archive.index(b"PK\x01\x02") + 6] = 255  # the zip version needed to extract
    (tmp_path / "unsupported_zip.npz").write_bytes(archive)
    (tmp_path / "list.jsonl").write_text("[1, 2]")
    expected_messages = {
        "short.npz": "Check --split",
        "unknown_key.npz": r"must have the key 'predictions' .* got \['answers'\]",
        "other_grid.npz": "grid_size must equal the dataset's 3, got 5",
        "pickled.npz": "never loaded",
        "truncated.npz": "is corrupt",
        "unsupported_zip.npz": "is corrupt",
        "list.jsonl": "line 1: expected one JSON object",
        "missing.csv": "no prediction file",
    }
    for filename, message in expected_messages.items():
        with pytest.raises(gapgen.GapgenError, match=message):
            gapgen.evaluate(tiny_dataset, tmp_path / filename)


@pytest.mark.parametrize(
    ("key", "alias"), [("ids", "id"), ("ids", "Puzzle_IDs"), ("centers", "centres")]
)
def test_key_aliases_are_accepted(fractured_dataset, read_ground_truth, key, alias):
    ground_truth = read_ground_truth(fractured_dataset)
    arrays = {name: array[::-1] for name, array in ground_truth.items()}
    arrays[alias] = arrays.pop(key)
    evaluation = gapgen.evaluate(fractured_dataset, arrays)
    assert evaluation.aa == 100
    assert evaluation.estimates["q_pos"].value > 99


@pytest.mark.parametrize("key", ["rotaions", "rotation_deg", "predRotations"])
def test_misspelled_key_is_rejected_in_every_format(tiny_dataset, tmp_path, key):
    row = {"id": "a", "predictions": [0], key: [0]}
    np.savez(tmp_path / "predictions.npz", **row)
    (tmp_path / "predictions.jsonl").write_text(json.dumps(row))
    (tmp_path / "predictions.csv").write_text(f"id,predictions,{key}\na,0,0\n")
    for extension in ("npz", "jsonl", "csv"):
        with pytest.raises(gapgen.GapgenError, match=f"'{key}' .*'rotations'"):
            gapgen.evaluate(tiny_dataset, tmp_path / f"predictions.{extension}")
