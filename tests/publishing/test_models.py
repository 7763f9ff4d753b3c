"""Publishing solvers and shape models, and loading them by their Hub names."""

import io
import json
import shutil

import numpy as np
import pytest
from huggingface_hub import constants

import gapgen
from gapgen import GapgenError, UsageError
from gapgen.dataset.manifest import read_manifest
from gapgen.dataset.puzzle_set import open_puzzles
from gapgen.recipe import create_recipe
from gapgen.solvers.contamination import find_training_artworks
from gapgen.utils.model_location import resolve_model_directory
from gapgen.utils.training.model_files import WEIGHTS_FILENAME
from tests.support.factories import (
    SMALL_BUILD_SETTINGS,
    create_image_directory,
    read_directory_contents,
)
from tests.support.fixtures import RELEASED_DIRECTORY

REPO_ID = "ada/model"
RELEASE_DIRECTORY = RELEASED_DIRECTORY / "0.2.0"
SHAPES_DIRECTORY = RELEASE_DIRECTORY / "shapes"
MODEL_FILENAMES = {"config.json", WEIGHTS_FILENAME, "training.json", "artworks.npz"}

pytestmark = pytest.mark.filterwarnings("ignore:Use 'content=")  # The Hub client causes it.


@pytest.fixture
def solver_directory(tmp_path):
    return shutil.copytree(RELEASE_DIRECTORY / "seam", tmp_path / "seam")


def test_pushed_solver_loads_by_name(hub, solver_directory, caplog):
    for filename in ("metrics.csv", "notes.txt", "optimiser.pt"):
        (solver_directory / filename).write_text("step")
    assert gapgen.push(solver_directory, REPO_ID, dry_run=True).uploaded
    assert not hub.model_repos

    result = gapgen.push(solver_directory, REPO_ID)

    repo = hub.model_repos[REPO_ID]
    assert repo.private
    assert set(result.uploaded) - MODEL_FILENAMES == {
        "README.md",
        "metrics.csv",
        "gapgen-files.json",
    }
    assert b"RePAIR" in repo.files["README.md"]
    local, downloaded = (
        gapgen.solve(RELEASE_DIRECTORY / "dataset", split="train", limit=1, weights=weights)
        for weights in (solver_directory, f"{REPO_ID}@{result.tag}")
    )
    np.testing.assert_equal(downloaded, local)
    assert caplog.text.count("These weights were trained on 1 of") == 2


def test_private_training_data_is_omitted_but_still_detected(hub, solver_directory):
    record = {
        "recipe": {"source": "folder", "exclude": ["secret project"]},
        "training": {"backbone": "secret/vit"},
        "backbone_sha256": "0",
        "mix": [{"shapes": "/data/secret"}],
    }
    (solver_directory / "training.json").write_text(json.dumps(record))
    original_files = read_directory_contents(solver_directory)

    gapgen.push(solver_directory, REPO_ID, public=True)

    files = hub.model_repos[REPO_ID].files
    assert b"secret" not in files["training.json"]
    with np.load(io.BytesIO(files["artworks.npz"])) as arrays:
        assert len(arrays["source_ids"]) == len(arrays["fingerprints"]) == 0
    puzzles = open_puzzles(RELEASE_DIRECTORY / "dataset", "train")
    detected_ids = find_training_artworks(resolve_model_directory(REPO_ID), puzzles)
    assert set(detected_ids) == {puzzle.source_id for puzzle in puzzles.ground_truths}
    assert read_directory_contents(solver_directory) == original_files
    with pytest.raises(GapgenError, match="is public"):
        gapgen.push(solver_directory, REPO_ID)


def test_replacement_needs_permission_and_keeps_other_files(hub, solver_directory):
    repo = hub.create_repo(REPO_ID, {"notes.txt": b"mine"}, repo_type="model")
    gapgen.push(solver_directory, REPO_ID)
    assert not gapgen.push(solver_directory, REPO_ID).uploaded
    repo.add_commit({"README.md": b"Edited."})
    with pytest.raises(GapgenError, match="different model"):
        gapgen.push(SHAPES_DIRECTORY, REPO_ID)
    with pytest.raises(GapgenError, match="--replace-card"):
        gapgen.push(SHAPES_DIRECTORY, REPO_ID, overwrite=True)

    result = gapgen.push(SHAPES_DIRECTORY, REPO_ID, overwrite=True, replace_card=True)

    assert result.deleted == ["artworks.npz"]
    assert repo.files["notes.txt"] == b"mine"


def test_invalid_push_sends_no_request(hub, solver_directory):
    with pytest.raises(UsageError, match="no configurations"):
        gapgen.push(solver_directory, f"{REPO_ID}:small")
    with pytest.raises(UsageError, match="license='MIT' has no effect"):
        gapgen.push(solver_directory, REPO_ID, license="MIT")
    (solver_directory / "README.md").write_text("Trained on /home/ada/photos/1.jpg")
    with pytest.raises(GapgenError, match=r"README\.md contains a local directory"):
        gapgen.push(solver_directory, REPO_ID)
    (solver_directory / WEIGHTS_FILENAME).write_text("truncated")
    with pytest.raises(GapgenError, match="Cannot read"):
        gapgen.push(solver_directory, REPO_ID)
    assert not hub.requests


def test_download_takes_only_model_files_and_is_cached(hub, solver_directory, monkeypatch):
    with pytest.raises(GapgenError, match="lists no model"):
        resolve_model_directory(REPO_ID)
    repo = hub.create_repo(REPO_ID, {"model.bin": b"", "model.py": b""}, repo_type="model")
    with pytest.raises(GapgenError, match="not a gapgen model"):
        resolve_model_directory(REPO_ID)
    repo.add_commit(read_directory_contents(solver_directory) | {"artworks.npz": b"invalid"})
    with pytest.raises(GapgenError, match="without pickled objects"):
        resolve_model_directory(REPO_ID)
    repo.add_commit(read_directory_contents(solver_directory))

    directory = resolve_model_directory(REPO_ID)

    assert {path.name for path in directory.iterdir()} == MODEL_FILENAMES
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert resolve_model_directory(REPO_ID) == directory


def test_hub_shapes_are_pinned_and_rebuild(hub, tmp_path, monkeypatch):
    commit = gapgen.push(SHAPES_DIRECTORY, REPO_ID).commit
    np.testing.assert_equal(
        gapgen.sample_shapes(REPO_ID, count=1, size=16),
        gapgen.sample_shapes(str(SHAPES_DIRECTORY), count=1, size=16),
    )
    source = create_image_directory(tmp_path / "images", 1)
    recipe = create_recipe(shapes=REPO_ID)
    hub.requests.clear()

    settings = SMALL_BUILD_SETTINGS | {"shapes": recipe.shapes, "splits": "train"}
    dataset = gapgen.build(source=source, out=tmp_path / "built", **settings).path

    assert not hub.requests
    assert read_manifest(dataset).recipe["shapes"] == f"{REPO_ID}@{commit}"
    hub.model_repos[REPO_ID].add_commit({WEIGHTS_FILENAME: b"another model"})
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty-cache"))
    result = gapgen.rebuild(dataset, tmp_path / "rebuilt", source=source, workers=1)
    assert result.differing_shards == []


def test_path_beside_a_recipe_file_is_not_a_hub_name(hub, tmp_path):
    (tmp_path / "ada").mkdir()
    (tmp_path / "recipe.toml").write_text(f'shapes = "{REPO_ID}"')
    assert create_recipe(tmp_path / "recipe.toml").shapes == str(tmp_path / REPO_ID)
    assert not hub.requests
