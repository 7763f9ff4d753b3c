import json
import shutil

import numpy as np
import pytest
from datasets import load_from_disk
from PIL import Image

import gapgen
from gapgen.builder.importers.repair_reader import V1_PIXELS_PER_MM, find_repair_puzzles
from gapgen.cli import main
from gapgen.dataset.schema import decode_row
from gapgen.images.geometry.contacts import compute_overlap_fraction
from gapgen.images.geometry.pose import to_complex
from gapgen.utils.file_tree import open_file_tree
from gapgen.validation.real_puzzles import load_shipped_puzzles, measure_real_puzzles
from tests.builder.helpers import read_all_rows
from tests.support.factories import read_shard_bytes
from tests.support.repair import create_loose_puzzle, write_v1_puzzle, write_v2_puzzle

V1_NAME = "RPobj_g7_o0012"
V2_NAME = "puzzle_0000012_RP_group_7"


def read_puzzles(dataset):
    return [decode_row(row) for row in read_all_rows(dataset)]


def render_cropped_solution(puzzle):
    image = gapgen.assemble(puzzle)
    return np.asarray(image.crop(image.getbbox())).astype(int)


@pytest.fixture(scope="module")
def original_puzzle():
    return create_loose_puzzle(1, 3)


@pytest.fixture(scope="module")
def source_by_layout(original_puzzle, tmp_path_factory):
    """`original_puzzle` in each of RePAIR's layouts. Do not modify the files."""
    root = tmp_path_factory.mktemp("repair-sources")
    write_v1_puzzle(root / "v1", V1_NAME, original_puzzle)
    write_v2_puzzle(root / "v2/SOLVED", V2_NAME, original_puzzle)
    return {"v1": root / "v1", "v2": root / "v2"}


@pytest.mark.parametrize(("layout", "name"), [("v1", V1_NAME), ("v2", V2_NAME)])
def test_ground_truth_reassembles_original_image(
    source_by_layout, original_puzzle, tmp_path, layout, name
):
    summary = gapgen.import_dataset(
        source_by_layout[layout], tmp_path / "dataset", mm_per_pixel=1 / V1_PIXELS_PER_MM
    )
    (puzzle,) = read_puzzles(summary.path)
    actual = render_cropped_solution(puzzle)
    expected = render_cropped_solution(original_puzzle)
    assert np.abs(np.subtract(actual.shape, expected.shape)).max() <= 4
    height, width, _ = np.minimum(actual.shape, expected.shape)
    assert np.abs(actual[:height, :width] - expected[:height, :width]).mean() < 9
    assert puzzle.source_id == name
    assert puzzle.group == "g7"
    assert 4 <= puzzle.adjacency.sum() <= original_puzzle.adjacency.sum()


def test_output_depends_on_seed_but_not_on_container(source_by_layout, tmp_path):
    def import_shards(source, name, **options):
        summary = gapgen.import_dataset(source, tmp_path / name, piece_size=32, **options)
        return read_shard_bytes(summary.path)

    archive = shutil.make_archive(tmp_path / "v2", "zip", source_by_layout["v2"])
    expected = import_shards(source_by_layout["v2"], "from-directory")
    assert import_shards(archive, "from-zip") == expected
    assert import_shards(archive, "reseeded", seed=1) != expected


def test_pieces_are_centred_rotated_and_scaled(repair_dataset):
    puzzles = read_puzzles(repair_dataset)
    masks = [piece[..., 3] > 0 for puzzle in puzzles for piece in puzzle.pieces]
    assert np.median([mask.sum() for mask in masks]) == pytest.approx(0.62 * 128**2, rel=0.03)
    for mask in masks:
        centroid = np.argwhere(mask).mean(axis=0)
        assert centroid == pytest.approx((len(mask) - 1) / 2, abs=0.3)
    assert np.ptp(puzzles[0].rotations) > 90
    summary = gapgen.info(repair_dataset)
    assert f"{summary.settings.spec.mm_per_pixel:.4f} mm" in str(summary)


def test_inconsistent_ground_truth_is_kept_and_flagged(repair_dataset):
    valid, disconnected, overlapping = read_puzzles(repair_dataset)
    assert "flags" not in valid.metadata
    assert disconnected.metadata["flags"] == "in parts"
    assert "overlaps" in overlapping.metadata["flags"]


@pytest.mark.parametrize(
    ("layout", "path", "message"),
    [
        ("v1", f"2D_Images/assembled_objects/{V1_NAME}/RPf_00001.png", "00001.png' is missing"),
        ("v1", f"2D_Ground_Truth/{V1_NAME}.txt", f"{V1_NAME}.txt is missing"),
        ("v2", f"SOLVED/{V2_NAME}/RPf_00002.png", "RPf_00002 is missing"),
        ("v2", f"SOLVED/{V2_NAME}/data.json", "has no data.json"),
    ],
)
def test_missing_file_is_reported(source_by_layout, tmp_path, layout, path, message):
    source = shutil.copytree(source_by_layout[layout], tmp_path / "source")
    (source / path).unlink()
    with pytest.raises(gapgen.GapgenError, match=message):
        gapgen.import_dataset(source, tmp_path / "dataset")
    assert not (tmp_path / "dataset").exists()


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("", "no pose for the image RPf_00002"),
        ("RPf_00002.png,1,2,", "line 4, rot"),
        ("RPf_00001.png,1,2,3", "'RPf_00001.png' has two poses"),
    ],
)
def test_invalid_pose_table_is_reported(source_by_layout, tmp_path, last_line, message):
    source = shutil.copytree(source_by_layout["v1"], tmp_path / "source")
    table_path = source / f"2D_Ground_Truth/{V1_NAME}.txt"
    lines = table_path.read_text().splitlines()
    table_path.write_text("\n".join([*lines[:-1], last_line]))
    with pytest.raises(gapgen.GapgenError, match=message):
        gapgen.import_dataset(source, tmp_path / "dataset")


def test_v2_scale_is_read_from_each_record(original_puzzle, tmp_path):
    write_v2_puzzle(tmp_path / "source", "fine", original_puzzle, mm_per_pixel=1 / 6)
    write_v2_puzzle(tmp_path / "source", "coarse", original_puzzle, mm_per_pixel=1 / 3)
    summary = gapgen.import_dataset(tmp_path / "source", tmp_path / "dataset", mm_per_pixel=0.5)
    areas_mm = {
        puzzle.source_id: np.count_nonzero(puzzle.pieces[..., 3]) * 0.5**2
        for puzzle in read_puzzles(summary.path)
    }
    original_area = np.count_nonzero(original_puzzle.pieces[..., 3])
    expected = {"fine": original_area / 6**2, "coarse": original_area / 3**2}
    assert areas_mm == pytest.approx(expected, rel=0.01)
    assert summary.settings.spec.mm_per_pixel == pytest.approx(0.5)


def read_v2_resolution(directory, **record_fields):
    for filename in ("a.png", "b.png"):
        (directory / filename).touch()
    fragments = [{"filename": "a.obj"}, {"filename": "b.obj"}]
    (directory / "data.json").write_text(json.dumps({"fragments": fragments, **record_fields}))
    with open_file_tree(directory) as tree:
        return find_repair_puzzles(tree, directory)[0].pixels_per_mm


def test_v2_record_without_transform_has_the_published_scale(tmp_path):
    assert read_v2_resolution(tmp_path) == 6


@pytest.mark.parametrize("transform", [[[0]], [[-1]], [[float("nan")]], [["1"]], [], 0.5])
def test_invalid_v2_transform_is_rejected(tmp_path, transform):
    with pytest.raises(gapgen.GapgenError, match=r"transform\[0\]\[0\] must be"):
        read_v2_resolution(tmp_path, transform=transform)


def test_unsolved_v2_images_are_rejected(original_puzzle, tmp_path):
    stacking_offsets = 450 - original_puzzle.centers
    write_v2_puzzle(tmp_path / "source", V2_NAME, original_puzzle, stacking_offsets)
    with pytest.raises(gapgen.GapgenError, match=f"{V2_NAME} are not in their solved positions"):
        gapgen.import_dataset(tmp_path / "source", tmp_path / "dataset", piece_size=32)
    assert not (tmp_path / "dataset").exists()


def test_unsolved_v1_poses_are_rejected(source_by_layout, tmp_path):
    source = shutil.copytree(source_by_layout["v1"], tmp_path / "source")
    rows = "".join(f"RPf_{index:05d}.png,0,0,0\n" for index in range(3))
    (source / f"2D_Ground_Truth/{V1_NAME}.txt").write_text(f"rpf,x,y,rot\n{rows}")
    with pytest.raises(gapgen.GapgenError, match="not in their solved positions"):
        gapgen.import_dataset(source, tmp_path / "dataset", piece_size=32)


def test_subset_is_selected_by_puzzle_name_and_scored(repair_dataset):
    names = ["puzzle_2_RP_group_1", "puzzle_3_RP_group_2"]
    real = load_from_disk(repair_dataset)["test"]
    subset = real.filter(lambda name: name in names, input_columns="source_id", keep_in_memory=True)
    result = gapgen.evaluate(subset, gapgen.solve(subset, "chords", workers=1))
    assert list(subset["source_id"]) == names
    assert result.puzzles == 2


def test_cropped_image_is_rejected(source_by_layout, tmp_path):
    source = shutil.copytree(source_by_layout["v2"], tmp_path / "source")
    image_path = source / f"SOLVED/{V2_NAME}/RPf_00000.png"
    image = Image.open(image_path)
    image.crop(image.getbbox()).save(image_path)
    with pytest.raises(gapgen.GapgenError, match="differ in size"):
        gapgen.import_dataset(source, tmp_path / "dataset")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"piece_size": 64, "mm_per_pixel": 1}, "either"), ({"mm_per_pixel": 0}, "from 0.1 to 10")],
)
def test_invalid_scale_is_rejected(source_by_layout, tmp_path, options, message):
    with pytest.raises(gapgen.UsageError, match=message):
        gapgen.import_dataset(source_by_layout["v2"], tmp_path / "dataset", **options)


def test_real_puzzles_work_with_every_command_and_push_requires_licence(
    repair_dataset, tmp_path, hub
):
    dataset = shutil.copytree(repair_dataset, tmp_path / "dataset")
    report = gapgen.validate(dataset, reference=dataset, workers=1)
    assert report.passed
    assert report.results.content["test"].in_parts >= 0.333
    assert "puzzle_2_RP_group_1" in (report.path / "in-parts.csv").read_text()
    for figure in report.results.assemblies.figures:
        assert figure.mean == pytest.approx(figure.real_mean, abs=1e-3)

    predictions_path = str(tmp_path / "predictions.jsonl")
    assert main(["solve", str(dataset), "--out", predictions_path, "--workers=1"]) == 0
    assert main(["show", str(dataset), predictions_path, "--out", str(tmp_path / "show.png")]) == 0
    result = gapgen.evaluate(dataset, predictions_path)
    assert (result.prediction_provenance.solver, result.puzzles, result.artworks) == ("mend", 3, 2)
    error_pixels = result.estimates["translation_error"].value
    error_mm = result.estimates["translation_error_mm"].value
    assert error_mm == pytest.approx(error_pixels * result.spec.mm_per_pixel)

    with pytest.raises(gapgen.GapgenError, match=r"real fragments.*--license"):
        gapgen.push(dataset, "ada/real", dry_run=True)
    assert not hub.requests


def test_published_puzzles_do_not_overlap_and_match_shipped_statistics(real_data, tmp_path):
    source = real_data / "repair/puzzles/outlines"
    dataset = gapgen.import_dataset(source, tmp_path / "dataset").path
    overlap_fractions = []
    for puzzle in read_puzzles(dataset):
        outlines = [to_complex(outline) for outline in gapgen.outlines(puzzle, solved=True)]
        overlap_fractions.append(compute_overlap_fraction(outlines))
    assert np.mean(overlap_fractions) < 0.004
    assert measure_real_puzzles(dataset).figures == pytest.approx(
        load_shipped_puzzles().figures, abs=0.02
    )
