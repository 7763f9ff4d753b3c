"""The manual's Python and shell examples run, and its links resolve."""

import re
import shutil
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gapgen
from gapgen.cli import main
from tests.support.factories import create_image, encode_image, read_directory_contents
from tests.support.fixtures import RELEASED_DIRECTORY
from tests.support.manual import PAGES, read_code_blocks, read_commands, read_plugin_examples
from tests.support.repair import create_loose_puzzle, write_v2_puzzle

RELEASED_MODELS = RELEASED_DIRECTORY / "0.2.0"

# For each page with Python examples: patterns that they print, and files that they write.
EXPECTED_PYTHON_RESULTS = {
    "README.md": ([r"mode=RGBA size=128x128.*\n[0-8]\n"], []),
    "extending.md": (
        [r"^True$", r"\{'pa': 100.0, 'aa': 100.0, 'sra': 100.0\}"],
        ["blobs/manifest.json", "mine/manifest.json", "by-colour/config.json"],
    ),
    "training.md": (
        [r"^\[([0-8], ){8}[0-8]\]$", r"^1 torch.Size\(\[4, 9, 4, 128, 128\]\)"],
        ["truth.png"],
    ),
    "tutorial.md": ([r"^linear +\d+\.\d", r"^seam +\d+\.\d"], ["linear.json", "seam.json"]),
}

# The shell examples run with these flags added or replaced, so that they take seconds.
SMALL_FLAGS = {
    "build": {"--piece-size": "32", "--n": "7", "--workers": "1"},
    "sweep": {"--piece-size": "32", "--n": "2", "--workers": "1"},
    "rebuild": {"--workers": "1"},
    "import": {"--workers": "1"},
    "solver": {"--steps": "1", "--batch": "1"},
}
IDENTITY_SOLVER = """

class Mine:
    def solve(self, task, rng):
        return gapgen.Solution(list(range(len(task.pieces))))
"""


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return gapgen.demo(tmp_path_factory.mktemp("demo") / "gap-demo")


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("mine", None)


@pytest.mark.xdist_group("demo")
def test_demo_fills_every_split_and_passes_validation(demo):
    assert demo.image_path.is_file()
    assert demo.page_path.is_file()
    assert "too small to score" in str(demo)
    assert demo.summary.rows == {"train": 90, "validation": 30, "test": 20}
    assert demo.summary.skipped == {}
    assert demo.report.passed
    assert "**passed**" in (demo.summary.path / "README.md").read_text("utf-8")


@pytest.mark.xdist_group("demo")
@parametrize_pages([page for page in PAGES if read_code_blocks(page, "python")])
def test_python_examples_give_expected_results(page, demo, tmp_path, monkeypatch, capsys):
    shutil.copytree(demo.summary.path, "gap-demo")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    namespace = {"__name__": "example"}
    for code in read_code_blocks(page, "python"):
        exec(compile(code, page.name, "exec"), namespace)
    output = capsys.readouterr().out
    expected_patterns, expected_files = EXPECTED_PYTHON_RESULTS[page.name]
    for pattern in expected_patterns:
        assert re.search(pattern, output, re.MULTILINE), output
    assert [name for name in expected_files if not Path(name).is_file()] == []


@pytest.fixture
def input_factories(tiny_dataset, image_directory, write_gap_hdf5, hub):
    """Functions that create the inputs that shell examples assume, by their name in the manual."""

    def copy_dataset(name):
        shutil.copytree(tiny_dataset, name)

    def write_predictions(name):
        gapgen.solve(tiny_dataset, "greedy", out=name)

    def write_result(name):
        gapgen.evaluate(tiny_dataset, gapgen.solve(tiny_dataset, "greedy"), name=name, out=name)

    def write_repair_archive(name):
        for seed in range(4):
            write_v2_puzzle(
                Path("repair"), f"puzzle_{seed:07d}_RP_group_{seed}", create_loose_puzzle(seed, 4)
            )
        shutil.make_archive(Path(name).stem, "zip", "repair")

    def write_scans(name):
        Path(name).mkdir()
        for index, piece in enumerate(create_loose_puzzle(0, 3).pieces):
            Image.fromarray(np.pad(piece, ((4, 4), (4, 4), (0, 0)))).save(f"{name}{index}.png")

    def write_hdf5(name):
        directory, _ = write_gap_hdf5({"test": 2}, size=32)
        directory.rename("hdf5")
        Path(name).parent.mkdir()
        Path("hdf5").rename(name)

    def publish_dataset(name):
        dataset = gapgen.build(source="sample", grid=2, piece_size=32, out="published", workers=1)
        hub.create_repo(name, read_directory_contents(dataset.path))

    return {
        **dict.fromkeys(("gap-demo", "gap-3", "gap-5", "like-real"), copy_dataset),
        **dict.fromkeys(("seam.json", "mine.json", "linear.json"), write_result),
        "seam.jsonl": write_predictions,
        **dict.fromkeys(
            ("my-seam", "my-solver"), partial(shutil.copytree, RELEASED_MODELS / "seam")
        ),
        "my-shapes": partial(shutil.copytree, RELEASED_MODELS / "shapes"),
        "2D_SOLVED.zip": write_repair_archive,
        "scans/": write_scans,
        "GAP/GAP-5": write_hdf5,
        "ada/gap-5": publish_dataset,
        "hf:ada/NAME": lambda _: hub.create_repo(
            "ada/NAME", read_directory_contents(image_directory)
        ),
    }


def adapt_command(arguments):
    """Return a command of the manual without its output redirection, and with `SMALL_FLAGS`."""
    if ">" in arguments:
        arguments = arguments[: arguments.index(">")]
    arguments = [argument.replace("USER/", "ada/") for argument in arguments]
    for flag, value in SMALL_FLAGS.get(arguments[0], {}).items():
        if flag in arguments:
            arguments[arguments.index(flag) + 1] = value
        elif not (flag == "--n" and "mine:Photographs" in arguments):
            arguments += [flag, value]
    return arguments


def list_inputs(arguments):
    """Return the arguments that may name an existing file or repository."""
    if arguments[0] == "push":
        return arguments[1:2]
    return [
        argument.rpartition("=")[2]
        for previous, argument in pairwise(arguments)
        if previous not in ("--out", "--recipe")
    ]


@parametrize_pages([page for page in PAGES if read_commands(page)])
def test_shell_examples_succeed(page, input_factories, image_directory, met, monkeypatch, capsys):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path.cwd()))
    shutil.copytree(image_directory, "photos")
    Path("mine.py").write_text(read_plugin_examples() + IDENTITY_SOLVER)
    for object_id in range(1, 61):
        met.add_object(object_id, encode_image(create_image(object_id)), department="Asian Art")
    for command in read_commands(page):
        if command == ["demo"]:
            continue  # The `demo` fixture runs it once.
        arguments = adapt_command(command)
        for name in list_inputs(arguments):
            if name in input_factories and not Path(name).exists():
                input_factories.pop(name)(name)
        assert main(arguments) == 0, f"{arguments}: {capsys.readouterr()}"
        if "--out" in arguments:
            assert Path(arguments[arguments.index("--out") + 1]).exists()


@parametrize_pages(PAGES)
def test_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for relative_path, anchor in links:
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), relative_path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-").lower() for text in headings]
            assert anchor in anchors
