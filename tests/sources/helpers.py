"""Functions that the tests of sources share."""

import io
import tarfile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

import gapgen
from gapgen.artwork import Artwork, SkippedImage
from gapgen.dataset.manifest import Origin
from gapgen.recipe import create_recipe
from gapgen.sources.cache import get_cache_subdirectory
from gapgen.sources.factory import open_source
from gapgen.utils.hashing import hash_bytes
from tests.support.factories import SMALL_BUILD_SETTINGS


class Candidates(NamedTuple):
    """Everything that a provider yields, by source ID."""

    artworks: dict[str, Artwork]
    skipped: dict[str, SkippedImage]
    origin: Origin

    @property
    def skip_reasons(self):
        return {source_id: skipped.reason for source_id, skipped in self.skipped.items()}


def read_candidates(**settings):
    """Read all candidates of a source, without the cost of selection and rendering."""
    artworks = {}
    skipped = {}
    with open_source(create_recipe(**settings)) as provider:
        for candidate in provider.take_candidates(None):
            if isinstance(candidate, SkippedImage):
                skipped[candidate.source_id] = candidate
            else:
                artwork, _ = candidate
                artworks[artwork.source_id] = artwork
        return Candidates(artworks, skipped, provider.get_origin())


def build_small_dataset(output_directory, **settings):
    return gapgen.build(out=output_directory, **SMALL_BUILD_SETTINGS | settings).path


def get_first_endless_puzzle_id(**settings):
    return gapgen.EndlessPuzzles(**SMALL_BUILD_SETTINGS | settings)[0]["id"]


def assert_has_all_met_images(candidates, met):
    """Assert that every object of `met` is a candidate, with exactly the served bytes."""
    expected_hashes = {
        str(object_id): hash_bytes(met.images[met.get_image_path(object_id)])
        for object_id in met.records
    }
    hashes = {source_id: artwork.sha256 for source_id, artwork in candidates.artworks.items()}
    assert hashes == expected_hashes


def list_cached_failures():
    return list(get_cache_subdirectory("failures").glob("*/*"))


def write_url_table(directory, urls):
    path = directory / "urls.csv"
    path.write_text("\n".join(["image_url", *urls]))
    return path


def create_image_dataset(image_paths):
    """Return a `datasets.Dataset` of files such as `007.bmp`, with a label and a caption each."""
    import datasets

    columns = {
        "image": [{"bytes": path.read_bytes(), "path": path.name} for path in image_paths],
        "label": [int(path.stem) % 2 for path in image_paths],
        "caption": [f"=image {path.stem}" for path in image_paths],
    }
    features = datasets.Features(
        image=datasets.Image(),
        label=datasets.ClassLabel(names=["even", "odd"]),
        caption=datasets.Value("string"),
    )
    return datasets.Dataset.from_dict(columns, features)


def encode_parquet(image_paths):
    buffer = io.BytesIO()
    create_image_dataset(image_paths).to_parquet(buffer)
    return buffer.getvalue()


def encode_table(rows):
    """Return a Parquet file of `rows`, without the schema metadata of `datasets`."""
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


def encode_tar(files, compression=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory
