import re
import shutil
import subprocess
import sys
from html import escape

import datasets
import pytest
import yaml
from markdown_it import MarkdownIt
from PIL import Image

import gapgen
from gapgen import credits
from gapgen.dataset.card.writer import refresh_card, render_card
from gapgen.dataset.manifest import read_manifest
from gapgen.recipe import create_recipe
from gapgen.render.renderer import Renderer
from gapgen.vae.saved_model import SHIPPED_SHAPE_MODELS
from tests.support.factories import (
    SMALL_BUILD_SETTINGS,
    create_image_directory,
    read_directory_contents,
)

IMAGE_CREDITS_BY_SOURCE = {"met": credits.MET_CREDIT, "sample": credits.SAMPLE_CREDIT}


def parse_card(card):
    """Return the parsed front matter and the Markdown body."""
    _, front_matter, body = card.split("---\n", 2)
    return yaml.safe_load(front_matter), body


def render_card_with_settings(dataset, **settings):
    """Return the parsed card that `dataset` would have if it were built with `settings`."""
    manifest = read_manifest(dataset)
    recipe = create_recipe(**manifest.recipe | settings)
    renderer = Renderer.from_recipe(recipe)
    updated_fields = {
        "recipe": recipe.get_provenance(),
        "spec": renderer.spec,
        "shapes": renderer.credit,
        "license": recipe.license,
        "images": IMAGE_CREDITS_BY_SOURCE.get(recipe.source, manifest.images),
    }
    return parse_card(render_card(dataset, manifest.model_copy(update=updated_fields)).decode())


def test_card_has_all_sections_and_a_preview(tiny_dataset):
    _, body = parse_card((tiny_dataset / "README.md").read_text())
    assert re.findall(r"^## (.*)", body, re.MULTILINE) == [
        "Load it",
        "Columns",
        "Splits",
        "Content",
        "Validation",
        "Rebuild it",
        "Limits",
        "Licence",
        "Credit and citation",
    ]
    assert "is not the authors' release" in body
    assert "**not validated**. To check it, run `gapgen validate .` in this folder." in body
    assert "gapgen rebuild . --out ../rebuilt --source SOURCE\n" in body
    for split, row_count in read_manifest(tiny_dataset).rows.items():
        artwork_count = row_count // 2
        assert f"| {split} | {row_count} | {artwork_count} |" in body
    preview_filename = re.search(r"!\[.*\]\((.*)\)", body)[1]
    with Image.open(tiny_dataset / preview_filename) as preview:
        assert preview.convert("L").entropy() > 3


def test_card_contains_no_local_path(tiny_dataset, image_directory):
    card = (tiny_dataset / "README.md").read_text()
    assert image_directory.name not in card
    assert tiny_dataset.parent.name not in card


def test_card_example_runs_and_every_column_is_documented(validated_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    card = (validated_dataset / "README.md").read_text()
    example = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    namespace = {}

    exec(example.replace("path/to/this/folder", validated_dataset.as_posix()), namespace)

    # The report directory must not be loaded as data.
    assert namespace["puzzles"].num_rows == read_manifest(validated_dataset).rows
    assert f"uint8, {tuple(namespace['puzzle']['pieces'].shape)}" in example
    for column in namespace["puzzles"]["test"].column_names:
        assert f"`{column}`" in card


@pytest.mark.parametrize(
    ("settings", "hub_license", "expected_phrases", "forbidden_phrases"),
    [
        ({"source": "met"}, "other", ["under CC0", "RePAIR's terms apply"], ["no licence"]),
        ({"source": "met", "shapes": "square"}, "other", ["under CC0"], ["terms apply"]),
        ({"source": "met", "cut": "fracture"}, "other", ["tuned to"], ["model trained on"]),
        ({"source": "sample"}, "other", ["scikit-image", "RePAIR's terms"], ["Metropolitan"]),
        ({}, "unknown", ["stated no licence", "RePAIR's terms"], ["CC0", "Metropolitan"]),
        ({"license": "CC-BY-4.0"}, "other", ["CC-BY-4.0", "RePAIR's terms"], ["CC0"]),
        (
            {"shapes": str(SHIPPED_SHAPE_MODELS["outline"])},
            "unknown",
            ["terms of its training data", "--shapes MODEL"],
            [],
        ),
    ],
)
def test_licence_matches_the_source_and_the_shapes(
    tiny_dataset, settings, hub_license, expected_phrases, forbidden_phrases
):
    front_matter, body = render_card_with_settings(tiny_dataset, **settings)
    assert front_matter["license"] == hub_license
    if hub_license == "other":
        assert re.fullmatch(r"[a-z0-9.-]+", front_matter["license_name"])
    for phrase in expected_phrases:
        assert phrase in body
    for phrase in forbidden_phrases:
        assert phrase not in body


def test_only_a_damaged_dataset_describes_damage(tiny_dataset):
    damage = {"cut": "fracture", "erosion": 2.5, "wear": 0.5, "rotate": "free"}
    _, damaged_body = render_card_with_settings(tiny_dataset, missing=1, distractors=3, **damage)
    _, undamaged_body = render_card_with_settings(tiny_dataset)
    for phrase in ("`adjacency`", "2.5 px", "**Wear", "any angle", "lacks 1 of its 9", "-1 for a"):
        assert phrase in damaged_body
        assert phrase not in undamaged_body
    frame_size = gapgen.Recipe(grid=3, piece_size=32, **damage).frame_size
    assert f"(11, 4, {frame_size}, {frame_size})" in damaged_body


def test_markup_in_metadata_and_licence_is_escaped(tmp_path):
    cultures = ["<script>a</script>|b", "![a](http://x) *b* _c_ `d` &amp;", "{{ 7*7 }} \\ ~~e~~"]
    license = "mine\n---\nlicense: cc0-1.0\n# <b>free</b>"
    source = create_image_directory(tmp_path / "images", len(cultures))
    csv_lines = [f"{index:03d}.bmp,{culture}" for index, culture in enumerate(cultures)]
    (source / "metadata.csv").write_text("\n".join(["file_name,culture", *csv_lines]))

    dataset = gapgen.build(
        source=source, out=tmp_path / "dataset", license=license, **SMALL_BUILD_SETTINGS
    ).path

    front_matter, body = parse_card((dataset / "README.md").read_text())
    html = MarkdownIt("js-default", {"html": True}).render(body)
    assert front_matter["license"] == "other"
    assert escape(" ".join(license.split())) in html
    for culture in cultures:
        assert f"{escape(culture)} (33.3%)" in html
    assert html.count("<img") == 1
    assert html.count("<h1") == 1


def test_card_shows_validation_results_until_refreshed_without_them(validated_dataset, tmp_path):
    dataset = shutil.copytree(validated_dataset, tmp_path / "dataset")
    card = (dataset / "README.md").read_text()
    for phrase in ("**passed**", "| solidity |", "Blank pieces"):
        assert phrase in card
    refresh_card(dataset)
    assert "not validated" in (dataset / "README.md").read_text()


REFRESH_CARD_SCRIPT = """
import sys
from gapgen.dataset.card.writer import refresh_card

refresh_card(sys.argv[1])
print(sorted({"torch", "datasets", "matplotlib", "huggingface_hub"} & sys.modules.keys()))
"""


def test_refresh_restores_deleted_card_files_without_slow_imports(tiny_dataset, tmp_path):
    ignore_card_files = shutil.ignore_patterns("README.md", "preview.jpg")
    dataset = shutil.copytree(tiny_dataset, tmp_path / "dataset", ignore=ignore_card_files)
    slow_imports = subprocess.check_output([sys.executable, "-c", REFRESH_CARD_SCRIPT, dataset])
    assert slow_imports.strip() == b"[]"
    assert read_directory_contents(dataset) == read_directory_contents(tiny_dataset)
