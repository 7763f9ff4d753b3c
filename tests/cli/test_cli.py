"""Flags, help texts, messages and exit codes."""

import inspect
import re
import subprocess
import sys

import pytest
from PIL import Image

import gapgen
from gapgen.cli import COMMAND_SUMMARIES, main
from gapgen.dataset.manifest import read_manifest
from gapgen.recipe import Recipe
from tests.support.factories import read_artwork_records
from tests.support.manual import REPOSITORY_ROOT


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "forbidden_modules"),
    [("", ["torch", "datasets", "numpy", "pyarrow"]), ("solver train", ["torch", "datasets"])],
)
def test_help_does_not_import_slow_libraries(command, forbidden_modules):
    script = (
        f"import sys; from gapgen.cli import main; main({[*command.split(), '--help']});"
        f"sys.exit(', '.join(sys.modules.keys() & {forbidden_modules}) or 0)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert "Usage: gapgen" in process.stdout


@pytest.mark.parametrize("command", COMMAND_SUMMARIES)
def test_help_shows_no_empty_default_and_no_python_syntax(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "2000")
    assert main([*command.split(), "--help"]) == 0
    help_text = capsys.readouterr().out
    assert COMMAND_SUMMARIES[command] in help_text
    assert not re.search(r"""default: (\(\)|\[\]|""|''|None|\])|In Python""", help_text)


def test_build_help_shows_each_setting_with_its_default(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "2000")
    main(["build", "--help"])
    help_lines = {
        match[1].replace("-", "_"): match[0]
        for match in re.finditer(r"^\W+--([\w-]+) .*", capsys.readouterr().out, re.M)
    }
    assert help_lines.keys() == inspect.signature(gapgen.build).parameters.keys()
    for name in ("source", "grid", "piece_size", "seed", "max_enlarge"):
        assert f"[default: {Recipe.model_fields[name].default}]" in help_lines[name]


def test_build_info_and_show_print_their_results(image_directory, capsys):
    flags = ["--grid", "2", "--piece-size", "32", "--n", "20", "--workers", "1"]
    assert main(["build", "--source", str(image_directory), *flags]) == 0
    output = capsys.readouterr()
    assert "14 train, 3 validation, 3 test" in output.out
    assert output.out.endswith('load_dataset("gap-2")\n')
    assert "puzzles/s" in output.err
    assert main(["info", "gap-2"]) == 0
    assert "20 puzzles of 2 x 2" in capsys.readouterr().out
    assert main(["show", "gap-2", "--out", "figure.png", "--count", "1"]) == 0
    with Image.open("figure.png") as figure:
        assert figure.width > 1.5 * figure.height


def test_flags_override_recipe_file_with_relative_paths(image_directory, tmp_path):
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/art").symlink_to(image_directory)
    recipe_text = (
        '\ufeffsource = "art"\r\nGrid = 4\r\npiece-size = 16\r\nseed = 7\r\nshapes = "square"\r\n'
    )
    (tmp_path / "recipes/custom.toml").write_bytes(recipe_text.encode())
    assert main(["build", "--recipe", "recipes/custom.toml", "--seed", "0", "--workers", "1"]) == 0
    recipe = read_manifest(tmp_path / "gap-4").recipe
    assert (recipe["grid"], recipe["piece_size"], recipe.get("seed", 0)) == (4, 16, 0)


@pytest.mark.parametrize(
    ("command", "exit_code", "message"),
    [
        ("build --grid 1", 2, "grid"),
        ("build --grid 21", 2, "grid"),
        ("build --gird 3", 2, "--grid"),
        ("build --n 0", 2, "at least 1"),
        ("build --n many", 2, "many"),
        ("build --grid 20 --piece-size 1024", 2, "20480"),
        ("build --workers 0", 2, "workers"),
        ("build --source nowhere", 2, "nowhere"),
        ("build --catalog nowhere.csv", 2, "nowhere.csv"),
        ("build --shapes round", 2, "round"),
        ("build --recipe nowhere.toml", 2, "Cannot read"),
        ("build --recipe typo.toml", 2, "Did you mean 'grid'?"),
        ("build --source sample --out typo.toml/a", 1, "typo.toml"),
        ("harvest --source sample", 2, "Met"),
        ("info nowhere", 1, "not a gapgen dataset"),
        ("show nowhere --out figure.txt", 2, "must end in"),
        ("cache --older-than 3", 2, "prune"),
        ("sweep --vary seed=1 seed=2 --out sweep", 2, "seed twice"),
        ("frobnicate", 2, "frobnicate"),
    ],
)
def test_invalid_command_prints_error_and_writes_nothing(
    command, exit_code, message, capsys, tmp_path
):
    (tmp_path / "typo.toml").write_text("gird = 3")
    assert main(command.split()) == exit_code
    output = capsys.readouterr()
    assert output.out == ""
    assert message in output.err
    assert "pydantic" not in output.err
    assert [path.name for path in tmp_path.iterdir()] == ["typo.toml"]


def test_gap_5_recipe_excludes_the_artworks_of_gap_3(image_directory, tmp_path):
    flags = ["--source", str(image_directory), "--piece-size", "16", "--workers", "1"]
    for name, puzzle_count in (("gap-3", "7"), ("gap-5", "all")):
        recipe_path = REPOSITORY_ROOT / f"builder/{name}.toml"
        assert main(["build", "--recipe", str(recipe_path), "--n", puzzle_count, *flags]) == 0
    gap_3_ids, gap_5_ids = (read_artwork_records(tmp_path / n).keys() for n in ("gap-3", "gap-5"))
    assert (len(gap_3_ids), len(gap_5_ids)) == (7, 33)
    assert gap_3_ids.isdisjoint(gap_5_ids)
