"""Regenerate the committed report, example card and images from builds of real artworks."""

import os
import shutil
import tempfile
from pathlib import Path

import gapgen
from benchmarks.inputs import get_data_directory, get_web_image_directory
from tests.support.met import FakeMet

REPOSITORY_ROOT = Path(__file__).parents[1]


def regenerate_examples() -> None:
    # A loopback server sends the real records and images through the Met source's code path.
    met = FakeMet()
    met.add_real_objects(get_data_directory())
    with tempfile.TemporaryDirectory() as scratch_directory:
        os.environ.update(met.get_environment(), GAPGEN_CACHE=f"{scratch_directory}/cache")
        catalog_path = Path(scratch_directory, "catalog.csv")
        catalog_path.write_bytes(met.create_catalog_csv())
        summary = gapgen.build(
            n=1000, image_size="web", catalog=catalog_path, out=f"{scratch_directory}/gap-5"
        )
        write_dataset_examples(summary.path)
        write_solver_example(Path(scratch_directory, "unseen"))


def write_dataset_examples(dataset_directory: Path) -> None:
    """Write the dataset's validation report, its card and an image of one puzzle."""
    report = gapgen.validate(dataset_directory)
    print(report)
    shutil.copytree(report.path, REPOSITORY_ROOT / "validation", dirs_exist_ok=True)

    shutil.copy(dataset_directory / "preview.jpg", REPOSITORY_ROOT / "cards")
    card = (dataset_directory / "README.md").read_text("utf-8")
    relinked_card = card.replace("](report/", "](../validation/")
    (REPOSITORY_ROOT / "cards/README.md").write_text(relinked_card, "utf-8")

    image_path = REPOSITORY_ROOT / "docs/images/puzzle.jpg"
    gapgen.show(dataset_directory, image_path, count=1, start=1, captions=False)


def write_solver_example(dataset_directory: Path) -> None:
    """Build a test split in `dataset_directory`, and draw the shipped solver's predictions."""
    # The solver was trained on this source's train split, which differs from the Met source's.
    gapgen.build(source=get_web_image_directory(), only="test", out=dataset_directory)
    predictions = gapgen.solve(dataset_directory, limit=60)
    image_path = REPOSITORY_ROOT / "docs/images/solver-results.jpg"
    gapgen.evaluate(dataset_directory, predictions, picture=image_path)


if __name__ == "__main__":
    regenerate_examples()
