import shutil

import pytest

import gapgen
from gapgen.dataset.card.writer import refresh_card
from gapgen.dataset.generated_files import is_edited, validate_dataset_output
from tests.support.factories import SMALL_BUILD_SETTINGS, read_directory_contents


@pytest.mark.parametrize("filename", ["README.md", "preview.jpg"])
def test_edited_card_file_is_never_overwritten(tiny_dataset, image_directory, tmp_path, filename):
    dataset = shutil.copytree(tiny_dataset, tmp_path / "dataset")
    path = dataset / filename
    path.write_bytes(b"Edited. " + path.read_bytes())
    expected_contents = read_directory_contents(dataset)

    refresh_card(dataset)
    with pytest.raises(gapgen.GapgenError, match=filename):
        gapgen.build(source=image_directory, out=dataset, overwrite=True, **SMALL_BUILD_SETTINGS)

    assert read_directory_contents(dataset) == expected_contents


def test_crlf_line_endings_are_not_an_edit(tiny_dataset, tmp_path):
    card_path = tmp_path / "README.md"
    card_path.write_bytes((tiny_dataset / "README.md").read_bytes().replace(b"\n", b"\r\n"))
    assert not is_edited(card_path)


def test_validated_dataset_is_replaceable_only_with_overwrite(validated_dataset):
    validate_dataset_output(validated_dataset, overwrite=True)
    with pytest.raises(gapgen.GapgenError, match="Pass --overwrite"):
        validate_dataset_output(validated_dataset, overwrite=False)
