"""The scripts in examples/ train and validate."""

import runpy
from pathlib import Path

import pytest

import gapgen

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(("framework", "prefix"), [("trainer", "eval"), ("lightning", "val")])
def test_example_trains_on_new_puzzles_and_validates(
    framework, prefix, image_directory, tmp_path, monkeypatch
):
    path = EXAMPLES_DIRECTORY / f"train_with_{framework}.py"
    assert len(path.read_text().splitlines()) < 60
    example = runpy.run_path(str(path))
    example["SETTINGS"].update(source=image_directory, n=10, per_image=1, shapes="square")
    train_reads = []
    render_item = gapgen.EndlessPuzzles.render_item

    def record_read(puzzles, index, epoch):
        if puzzles.augment:
            train_reads.append((index, epoch))
        return render_item(puzzles, index, epoch)

    monkeypatch.setattr(gapgen.EndlessPuzzles, "render_item", record_read)
    metrics = example["train_model"](epochs=2, output_directory=str(tmp_path))
    assert all(0 <= metrics[f"{prefix}_{name}"] <= 100 for name in ("pa", "aa", "sra"))
    assert {epoch for _, epoch in train_reads} == {0, 1}
    assert len(set(train_reads)) == len(train_reads)
