import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from gapgen.errors import UsageError
from gapgen.vae.gallery import sample_shapes


def test_sheet_contains_each_mask_once(tmp_path):
    out = tmp_path / "new" / "masks.png"
    masks = sample_shapes(count=7, size=32, out=out)
    is_black = ~np.asarray(Image.open(out))
    assert ndimage.label(is_black)[1] == 7
    assert is_black.sum() == masks.sum()


@pytest.mark.parametrize(
    ("name", "value"), [("out", "masks.txt"), ("size", 4), ("count", 0), ("seed", -1)]
)
def test_invalid_argument_is_rejected(name, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=f"{name} must .* got {value}"):
        sample_shapes(**{name: value})


def test_existing_file_in_home_directory_is_not_overwritten(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "existing.png").write_text("user data")
    with pytest.raises(UsageError, match="already exists"):
        sample_shapes(count=1, out="~/existing.png")
    assert (tmp_path / "existing.png").read_text() == "user data"
