"""`save_image` replaces only images that gapgen saved."""

import pytest

from gapgen.errors import UsageError
from gapgen.images.output import save_image
from tests.support.factories import create_image

SUFFIXES = [".png", ".jpg", ".webp", ".pdf"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_save_image_replaces_generated_file(tmp_path, suffix):
    path = tmp_path / f"image{suffix}"
    save_image(create_image(0), path)
    original_content = path.read_bytes()
    save_image(create_image(1), path)
    assert path.read_bytes() != original_content


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_save_image_rejects_foreign_file(tmp_path, suffix):
    path = tmp_path / f"image{suffix}"
    create_image(0).save(path)
    original_content = path.read_bytes()
    with pytest.raises(UsageError, match="did not write"):
        save_image(create_image(1), path)
    assert path.read_bytes() == original_content
