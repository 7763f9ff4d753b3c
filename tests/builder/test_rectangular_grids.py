import pytest

import gapgen

FRACTURE_SETTINGS = {"cut": "fracture", "rotate": "quarter", "missing": 1}


@pytest.mark.parametrize("cut_settings", [{}, FRACTURE_SETTINGS], ids=["grid", "fracture"])
def test_rectangular_dataset_works_with_every_command(image_directory, tmp_path, cut_settings):
    settings = {"source": image_directory, "grid": "2x3", "piece_size": 32, "n": 7, **cut_settings}
    dataset = gapgen.build(out=tmp_path / "dataset", workers=1, **settings).path
    row = gapgen.StoredPuzzles(dataset)[0]
    assert gapgen.assemble(row).size == (96, 64)
    assert row["pieces"].equal(gapgen.EndlessPuzzles(**settings)[0]["pieces"])
    assert gapgen.validate(dataset, workers=1).passed
    assert gapgen.show(dataset).width > 96
    assert "2 x 3" in str(gapgen.info(dataset))

    model_directory = tmp_path / "model"
    gapgen.train_solver("seam", model_directory, dataset=dataset, steps=1, batch=1)
    for solver, weights in [("greedy", None), ("genetic", None), ("seam", model_directory)]:
        predictions = gapgen.solve(dataset, solver, weights=weights, workers=1)
        result = gapgen.evaluate(dataset, predictions, picture=tmp_path / "predictions.png")
        assert result.pa is not None
    with pytest.raises(gapgen.GapgenError, match="square"):
        gapgen.export(dataset, tmp_path / "hdf5", workers=1)
