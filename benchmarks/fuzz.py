"""Feed corrupted files to gapgen's parsers, with limits on time and memory.

    python -m benchmarks.fuzz [ROUNDS]

Each parser must return a result or raise `GapgenError`. This requires Unix, and no real data.
"""

import contextlib
import io
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import cyclopts
import numpy as np

import gapgen
from gapgen.builder.importers.repair_reader import find_repair_puzzles
from gapgen.dataset.manifest import read_manifest
from gapgen.images.decode import decode_photo
from gapgen.images.scans import read_scan
from gapgen.recipe import create_recipe, list_shipped_recipes
from gapgen.utils.file_tree import open_file_tree
from tests.support.factories import create_image, create_image_directory
from tests.support.repair import create_loose_puzzle, write_v1_puzzle, write_v2_puzzle

type Parser = Callable[[Path], object]
type Targets = dict[Path, Parser]
"""Valid files, each with the function that parses it."""

TIMEOUT_SECONDS = 10
MEMORY_LIMIT_BYTES = 6 * 2**30

_MUTATION_COUNTS = (1, 1, 2, 5)
_TOKEN_PATTERN = re.compile(rb'"[^"]*"|[\w.-]+')
_TOKEN_MUTATION_PROBABILITY = 0.7
_TOKENISED_BYTES = 6000
_HEADER_BYTES = 300
_WHOLE_FILE_BYTES = 10**9
_REPLACEMENT_TOKENS = [
    b"",
    b"-1",
    b"0",
    b"1e999",
    b"nan",
    b"9" * 30,
    b"null",
    b"[]",
    b"{}",
    b'""',
    b'"',
    b"\0",
    b"\xff",
    b"1.5",
]


def fuzz_parsers(rounds: int = 300) -> None:
    """Fuzz every parser. The exit status is 1 if any raises an unexpected exception.

    Args:
        rounds: Number of corrupted versions of each file.
    """
    failure_counts = Counter[str]()
    signal.signal(signal.SIGALRM, _raise_timeout)
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stderr(io.StringIO()):
        targets = create_targets(Path(directory))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
        for path, parse in targets.items():
            failure_counts.update(fuzz_file(path, parse, rounds))
    print(f"{rounds * len(targets):,} corrupted files, {failure_counts.total()} failures")
    for description in failure_counts:
        print(description)
    sys.exit(1 if failure_counts else 0)


def fuzz_file(path: Path, parse: Parser, round_count: int) -> Iterator[str]:
    """Yield a description of each failure on corrupted versions of `path`, and then restore it."""
    valid_content = path.read_bytes()
    for seed in range(round_count):
        path.write_bytes(corrupt_bytes(valid_content, random.Random(seed)))
        signal.alarm(TIMEOUT_SECONDS)
        try:
            parse(path)
        except gapgen.GapgenError:
            pass
        except Exception as error:  # noqa: BLE001
            frames = traceback.extract_tb(error.__traceback__)
            gapgen_frames = [frame for frame in frames if "gapgen" in frame.filename]
            yield f"{path.name}: {error!r:.90} in {gapgen_frames[-1].name}"
        signal.alarm(0)
    path.write_bytes(valid_content)


def corrupt_bytes(content: bytes, rng: random.Random) -> bytes:
    """Replace, delete or duplicate a few spans of `content`. A span may extend to its end."""
    for _ in range(rng.choice(_MUTATION_COUNTS)):
        start, end = _select_span(content, rng)
        replacement = rng.choice([*_REPLACEMENT_TOKENS, content[start:end] * 2, rng.randbytes(4)])
        content = content[:start] + replacement + content[end:]
    return content


def create_targets(directory: Path) -> Targets:
    """Write a valid file of each format into `directory`."""
    dataset_directory = gapgen.build(
        source=create_image_directory(directory / "images", 2),
        out=directory / "dataset",
        cut="fracture",
        grid=2,
        piece_size=16,
        splits="test",
        workers=1,
    ).path

    recipe_path = directory / "recipe.toml"
    shutil.copy(list_shipped_recipes()["repair"], recipe_path)

    tiff_path = directory / "float32.tif"
    pixels = np.asarray(create_image(0, (8, 8)), np.float32)
    tiff_options = [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_NONE]
    cv2.imwrite(str(tiff_path), pixels, tiff_options)

    return {
        **_create_evaluation_targets(directory, dataset_directory),
        **_create_export_targets(directory, dataset_directory),
        recipe_path: create_recipe,
        tiff_path: lambda path: decode_photo(path.read_bytes(), 64),
        dataset_directory / "manifest.json": lambda path: read_manifest(path.parent),
        **_create_repair_targets(directory),
    }


def _create_evaluation_targets(directory: Path, dataset_directory: Path) -> Targets:
    """Write predictions in each format, and a result file."""
    jsonl_path = directory / "predictions.jsonl"
    npz_path = directory / "predictions.npz"
    for path in (jsonl_path, npz_path):
        gapgen.solve(dataset_directory, "greedy", out=path)

    csv_path = directory / "predictions.csv"
    csv_lines = [
        f"{row['id']},{piece_index},{piece_index}\n"
        for row in gapgen.StoredPuzzles(dataset_directory, "test")
        for piece_index in range(len(row["pieces"]))
    ]
    csv_path.write_text("id,piece,cell\n" + "".join(csv_lines))

    result_path = directory / "result.json"
    valid_result_path = directory / "valid-result.json"
    gapgen.evaluate(dataset_directory, npz_path, out=result_path)
    shutil.copy(result_path, valid_result_path)

    def evaluate_predictions(path: Path) -> object:
        return gapgen.evaluate(dataset_directory, path)

    return {
        **dict.fromkeys([jsonl_path, npz_path, csv_path], evaluate_predictions),
        result_path: lambda path: str(gapgen.compare(path, valid_result_path)),
    }


def _create_export_targets(directory: Path, dataset_directory: Path) -> Targets:
    export_directory = directory / "export"
    gapgen.export(dataset_directory, export_directory, format="folders")

    def import_export(_path: Path) -> object:
        return gapgen.import_dataset(export_directory, directory / "imported", overwrite=True)

    filenames = ("export.json", "test/puzzles.csv", "test/000000/poses.csv", "test/000000/000.png")
    return {export_directory / filename: import_export for filename in filenames}


def _create_repair_targets(directory: Path) -> Targets:
    puzzle = create_loose_puzzle(seed=0, piece_count=2)
    write_v1_puzzle(directory / "v1", "RPobj_g1_o0001", puzzle)
    write_v2_puzzle(directory / "v2", "puzzle_1_RP_group_1", puzzle)

    def find_puzzles(path: Path) -> object:
        source_directory = path.parents[1]
        with open_file_tree(source_directory) as tree:
            return find_repair_puzzles(tree, source_directory)

    def read_fragment(path: Path) -> object:
        return read_scan(lambda: path.open("rb"), "scan")

    return {
        directory / "v1/2D_Ground_Truth/RPobj_g1_o0001.txt": find_puzzles,
        directory / "v2/puzzle_1_RP_group_1/data.json": find_puzzles,
        directory / "v2/puzzle_1_RP_group_1/RPf_00000.png": read_fragment,
    }


def _select_span(content: bytes, rng: random.Random) -> tuple[int, int]:
    """Return the start and end of a random token, or of a random range of bytes."""
    tokens = []
    if rng.random() < _TOKEN_MUTATION_PROBABILITY:
        tokens = list(_TOKEN_PATTERN.finditer(content[:_TOKENISED_BYTES]))
    max_start = min(len(content), rng.choice((_HEADER_BYTES, _WHOLE_FILE_BYTES)))
    start = rng.randrange(max_start + 1)
    if tokens:
        return rng.choice(tokens).span()
    return start, start + rng.choice((1, 4, _WHOLE_FILE_BYTES))


def _raise_timeout(*_signal_arguments: object) -> None:
    # TimeoutError is an OSError, which a parser could report as a GapgenError.
    raise SystemError(f"timed out after {TIMEOUT_SECONDS} s")


if __name__ == "__main__":
    cyclopts.run(fuzz_parsers)
