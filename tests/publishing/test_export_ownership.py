import pytest

import gapgen
from tests.support.factories import read_directory_contents


@pytest.mark.parametrize(
    "foreign_filename", ["test/000000/099.png", "validation/puzzles.csv", "test/000000/poses.csv"]
)
def test_export_rejects_output_with_foreign_file_despite_overwrite(
    tiny_dataset, tmp_path, foreign_filename
):
    output_directory = tmp_path / "export"
    gapgen.export(tiny_dataset, output_directory, format="folders", split="test")
    foreign_path = output_directory / foreign_filename
    foreign_path.parent.mkdir(exist_ok=True)
    foreign_path.write_text("user data")
    original_contents = read_directory_contents(output_directory)

    with pytest.raises(gapgen.GapgenError, match=f"did not write.*{foreign_filename}"):
        gapgen.export(tiny_dataset, output_directory, format="folders", overwrite=True)

    assert read_directory_contents(output_directory) == original_contents


def test_zeroed_file_is_not_reported_as_exported(tiny_dataset, tmp_path):
    output_directory = gapgen.export(tiny_dataset, tmp_path / "export", split="test").path
    pieces_path = output_directory / "test/puzzles.h5"
    pieces_path.write_bytes(bytes(pieces_path.stat().st_size))

    with pytest.raises(gapgen.GapgenError, match=r"test/puzzles\.h5"):
        gapgen.export(tiny_dataset, output_directory, split="test")
