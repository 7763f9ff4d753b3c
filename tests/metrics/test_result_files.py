import pytest

import gapgen
from gapgen.metrics.result_files import read_result


def test_result_file_round_trips_and_can_be_replaced(tiny_dataset, swapped_positions, tmp_path):
    path = tmp_path / "result.json"
    for name in ("first", "second"):
        predictions = {"predictions": swapped_positions}
        evaluation = gapgen.evaluate(tiny_dataset, predictions, out=path, name=name)
        assert read_result(path) == evaluation.to_result()
    assert gapgen.load_results(path).equals(evaluation.to_pandas())


@pytest.mark.parametrize("content", ['{"pa": 1}', "not JSON"])
def test_other_json_file_is_neither_read_nor_replaced(
    tiny_dataset, ground_truth, tmp_path, content
):
    path = tmp_path / "user.json"
    path.write_text(content)
    with pytest.raises(gapgen.GapgenError, match="not a result file"):
        gapgen.load_results(path)
    with pytest.raises(gapgen.UsageError, match="did not write"):
        gapgen.evaluate(tiny_dataset, ground_truth, out=path)
    assert path.read_text() == content
