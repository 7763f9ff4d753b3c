import numpy as np
import pytest
from PIL import Image

import gapgen
from gapgen.images.masks import rasterise_outlines
from gapgen.vae import real_outlines
from gapgen.vae.real_outlines import read_outlines


@pytest.fixture(scope="module")
def fragment_directory(tmp_path_factory):
    """Thirty silhouettes, each with a mirrored duplicate."""
    directory = tmp_path_factory.mktemp("fragments")
    for index, mask in enumerate(gapgen.sample_shapes(count=30, size=200)):
        Image.fromarray(np.pad(mask, 5)).save(directory / f"original{index}.png")
        Image.fromarray(np.pad(mask.T, 5)).save(directory / f"mirrored{index}.png")
    return directory


@pytest.fixture
def rasterised_curves(monkeypatch):
    """A list that receives each real outline that is rasterised."""
    recorded_curves = []

    def record_curves(curves, size):
        recorded_curves.extend(curves)
        return rasterise_outlines(curves, size)

    monkeypatch.setattr(real_outlines, "rasterise_outlines", record_curves)
    return recorded_curves


def assert_curves_are_from_split(curves, fragment_directory, split):
    # Rotation and mirroring preserve each point's magnitude.
    split_magnitudes = np.abs(read_outlines(fragment_directory)[split])
    assert curves
    for curve in curves:
        assert np.isclose(split_magnitudes, np.abs(curve)).all(1).any()


def test_mirrored_duplicates_are_removed(fragment_directory):
    assert sum(map(len, read_outlines(fragment_directory).values())) == 30


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_puzzles_use_only_outlines_of_their_split(
    fragment_directory, image_directory, rasterised_curves, split
):
    settings = {"shapes": f"real:{fragment_directory}", "grid": 2, "piece_size": 32}
    gapgen.EndlessPuzzles(source=image_directory, split=split, **settings)[0]
    # Any earlier curves belong to the trial layout that determines the spec.
    assert_curves_are_from_split(rasterised_curves[-4:], fragment_directory, split)


def test_cut_uses_outlines_of_split_named_by_only(fragment_directory, rasterised_curves):
    settings = {"shapes": f"real:{fragment_directory}", "grid": 2, "piece_size": 32}
    gapgen.cut(Image.new("RGB", (64, 64)), only="test", **settings)
    assert_curves_are_from_split(rasterised_curves, fragment_directory, "test")


def test_build_hides_path_rebuilds_and_requires_licence_for_push(
    fragment_directory, image_directory, tmp_path, hub
):
    settings = {"source": image_directory, "shapes": f"real:{fragment_directory}", "workers": 1}
    dataset = gapgen.build(out=tmp_path / "dataset", grid=2, piece_size=32, n=7, **settings).path
    assert fragment_directory.name not in (dataset / "manifest.json").read_text()
    assert gapgen.rebuild(dataset, tmp_path / "rebuilt", **settings).differing_shards == []
    with pytest.raises(gapgen.GapgenError, match="outlines"):
        gapgen.push(dataset, "ada/dataset")
