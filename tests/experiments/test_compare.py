import pytest

import gapgen
from gapgen.metrics.result_files import read_result


def test_load_results_returns_one_row_per_puzzle_and_solver(result_paths):
    table = gapgen.load_results(*result_paths)
    assert len(table) == 90
    assert table[table.solver == "best"].aa.mean() == pytest.approx(100 * 20 / 30)
    assert set(table.department) == {"A", "B"}


def test_paired_test_separates_solvers_whose_intervals_overlap(result_paths, markup_text):
    (column,) = gapgen.compare(result_paths).columns
    assert column.cells["best"].low < column.cells["worse"].high
    marks = [column.get_mark(solver) for solver in ("best", markup_text, "worse")]
    assert marks == ["best", "not worse", ""]
    # Eight artworks differ, all with the same sign, and Holm's factor for three tests is 3.
    assert column.cells["worse"].p_value == pytest.approx(3 * 2 / 2**8)
    assert column.chance == pytest.approx(100 / 9)


def test_results_on_different_pixels_are_not_paired(
    result_paths, labelled_images, build_dataset, create_predictions
):
    eroded = build_dataset(source=labelled_images, splits="test", shapes="square", erosion=1)
    evaluation = gapgen.evaluate(eroded, create_predictions(), name="other")
    table = gapgen.compare(result_paths[0], evaluation)
    solvers_by_dataset = {column.dataset: list(column.cells) for column in table.columns}
    assert solvers_by_dataset == {"data (1)": ["best"], "data (2)": ["other"]}
    assert table.comparison_count == 0
    assert "not paired" in str(table)


def test_equal_solver_names_are_distinguished_by_file(result_paths, dataset, create_predictions):
    evaluation = gapgen.evaluate(dataset, create_predictions(), name="best")
    assert gapgen.compare(result_paths[0], evaluation).solvers == ["best (10)", "best (2)"]
    with pytest.raises(gapgen.UsageError, match="solver name 'best' and the same file name"):
        gapgen.compare(result_paths[0], result_paths[0])


def test_unknown_metric_is_rejected(result_paths):
    with pytest.raises(gapgen.UsageError, match="No result has the metric 'iou'"):
        gapgen.compare(result_paths, metrics="iou")


def test_each_solver_and_weights_have_one_row_across_datasets(result_paths):
    result = read_result(result_paths[0]).model_copy(update={"name": "seam", "solver": "seam"})
    other_dataset = {"dataset": "other", "per_puzzle": result.per_puzzle[:20]}
    table = gapgen.compare(
        result.model_copy(update={"weights": "aaaa"}),
        result.model_copy(update={"weights": "bbbb"}),
        result.model_copy(update={"weights": "bbbb"} | other_dataset),
    )
    assert table.solvers == ["seam (1)", "seam (2)"]
    assert list(table.columns[1].cells) == ["seam (2)"]
