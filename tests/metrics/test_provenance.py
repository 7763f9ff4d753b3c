import json
from importlib.metadata import version

import numpy as np

import gapgen


def test_predictions_and_results_record_dataset_solver_and_weights(tiny_dataset, tmp_path):
    path = tmp_path / "predictions.npz"
    gapgen.solve(tiny_dataset, out=path, split="validation", limit=1)
    with np.load(path) as arrays:
        provenance = json.loads(str(arrays["provenance"]))
    summary = gapgen.evaluate(tiny_dataset, path, split="validation").to_dict()
    for record in (provenance, summary):
        assert record["dataset"] == "tiny"
        assert record["split"] == "validation"
        assert record["solver"] == "seam"
        assert len(record["weights"]) == 64
        assert record["version"] == version("gapgen")
