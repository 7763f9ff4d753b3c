import csv

import pytest

import gapgen
from tests.support.factories import create_image_directory

PUZZLE_COUNT = 30


@pytest.fixture(scope="session")
def markup_text():
    """Text with the special characters of HTML, Markdown, LaTeX and spreadsheet formulas."""
    return '=1+1 </script><img src=x onerror="document.title=1"> $_%&#{}~^\\ | *é 中*'


@pytest.fixture(scope="session")
def labelled_images(tmp_path_factory, markup_text):
    """A directory of images in departments A and B. The fifth has `markup_text` as its title."""
    directory = create_image_directory(tmp_path_factory.mktemp("images"), PUZZLE_COUNT)
    with (directory / "metadata.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file_name", "title", "department"])
        for index in range(PUZZLE_COUNT):
            title = markup_text if index == 4 else index
            writer.writerow([f"{index:03d}.bmp", title, "AB"[index % 2]])
    return directory


@pytest.fixture(scope="session")
def dataset(build_dataset, labelled_images):
    """A dataset named `data`, with one 3 x 3 test puzzle for each of `labelled_images`."""
    return build_dataset(source=labelled_images, splits="test", shapes="square")


@pytest.fixture(scope="session")
def create_predictions(dataset, read_ground_truth):
    """Return a factory of predictions for `dataset` that are correct except in `wrong_rows`."""
    true_positions = read_ground_truth(dataset)["predictions"]

    def create_predictions(wrong_rows=()):
        positions = true_positions.copy()
        for row_index in wrong_rows:
            positions[row_index] = (positions[row_index] + 1) % 9
        return {"predictions": positions}

    return create_predictions


@pytest.fixture(scope="session")
def result_paths(dataset, create_predictions, markup_text, tmp_path_factory):
    """The result files of three solvers, which fail on the first 10, 12 and 18 puzzles."""
    directory = tmp_path_factory.mktemp("results")
    paths = []
    for name, wrong_count in {"best": 10, markup_text: 12, "worse": 18}.items():
        path = directory / f"{wrong_count}.json"
        gapgen.evaluate(dataset, create_predictions(range(wrong_count)), name=name, out=path)
        paths.append(path)
    return paths
