"""Small builds, synthetic artworks and an in-memory source for the builder's tests."""

import json
from itertools import islice

import gapgen
from gapgen.artwork import Artwork
from gapgen.dataset.location import open_dataset
from gapgen.dataset.manifest import Origin
from gapgen.dataset.reader import read_rows
from gapgen.sources.provider import CandidateProvider
from gapgen.utils.hashing import hash_bytes
from tests.support.factories import SMALL_BUILD_SETTINGS, encode_image


def build_small_dataset(source, output_directory, **settings):
    """Build a 2 x 2 dataset of square 24 px pieces, and return its directory."""
    return gapgen.build(source=source, out=output_directory, **SMALL_BUILD_SETTINGS | settings).path


def read_all_rows(dataset):
    directory, manifest = open_dataset(dataset)
    return list(read_rows(directory, manifest.shards))


def read_manifest_json(dataset):
    return json.loads((dataset / "manifest.json").read_text())


def write_manifest_json(dataset, manifest):
    (dataset / "manifest.json").write_text(json.dumps(manifest))


def create_artwork(source_id, **fields):
    """Return an artwork whose photo key and hash are unique to `source_id`."""
    defaults = {
        "photo": f"photo-{source_id}",
        "sha256": hash_bytes(source_id.encode()),
        "width": 100,
        "height": 100,
    }
    return Artwork(source_id, **defaults | fields)


class InMemoryProvider(CandidateProvider):
    """Provides PIL images by source ID in their given order, and records the requests.

    Attributes:
        batch_sizes: The `count` of each call of `take_candidates`.
        taken_ids: The source IDs that were handed out.
        unavailable_images: What `restore_artworks` reports.
    """

    def __init__(self, images_by_id=(), *, is_remote=False, origin=None):
        self.is_remote = is_remote
        self.origin = origin or Origin(revision="initial")
        self.batch_sizes = []
        self.taken_ids = []
        self.unavailable_images = []
        self._files = {
            source_id: encode_image(image, "BMP") for source_id, image in dict(images_by_id).items()
        }
        self._remaining_ids = iter(self._files)

    def get_origin(self):
        return self.origin

    def count_candidates(self):
        return len(self._files)

    def take_candidates(self, count):
        self.batch_sizes.append(count)
        for source_id in islice(self._remaining_ids, count):
            self.taken_ids.append(source_id)
            artwork = Artwork(source_id, photo="", sha256=hash_bytes(self._files[source_id]))
            yield artwork, self.get_image_file(artwork)

    def get_image_file(self, artwork):
        return lambda: self._files[artwork.source_id]

    def restore_artworks(self, artworks, scratch_directory):
        return iter(self.unavailable_images)
