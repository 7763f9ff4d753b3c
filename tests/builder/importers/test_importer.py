import pytest

import gapgen
from tests.support.factories import create_image_directory


def test_unknown_format_is_rejected(tmp_path):
    source = create_image_directory(tmp_path / "images", 1)
    with pytest.raises(gapgen.GapgenError, match="Cannot detect the format"):
        gapgen.import_dataset(source, tmp_path / "dataset")


@pytest.mark.parametrize("options", [{"piece_size": 64}, {"mm_per_pixel": 1}, {"seed": 0}])
def test_repair_options_are_rejected_for_other_formats(write_gap_hdf5, tmp_path, options):
    source, _ = write_gap_hdf5()
    with pytest.raises(gapgen.UsageError, match="apply only to RePAIR"):
        gapgen.import_dataset(source, tmp_path / "dataset", **options)
