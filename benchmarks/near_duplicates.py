"""The recall, the false positives and the speed of the near-duplicate search.

Its thresholds were tuned on the artworks with even object IDs, so recall is measured on odd IDs.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.harness import TableRow, print_table, time_call
from benchmarks.inputs import list_web_images
from gapgen.images.decode import Photo, decode_photo
from gapgen.images.duplicates.fingerprints import FINGERPRINT_DECODE_SIZE, compute_fingerprint
from gapgen.images.duplicates.search import group_duplicates
from tests.support.factories import encode_image
from tests.support.near_duplicates import NEAR_DUPLICATE_TRANSFORMS, blur_central_patch

TRANSFORMS = NEAR_DUPLICATE_TRANSFORMS | {"central patch blurred": blur_central_patch}
BACKDROP_SIZE = (480, 400)
DISC_DIAMETERS = (70, 120, 240)
SEARCH_SIZES = (1_000, 10_000, 100_000)
CROPS_PER_ARTWORK = 67  # With 1,500 artworks, this is enough for the largest search.
CROP_SIZE = 48


def measure_search_accuracy(_scratch_directory: Path) -> None:
    """Save each near-duplicate as a JPEG of quality 75, and search for it among all artworks."""
    paths = list_web_images()
    artwork_fingerprints = [_fingerprint_file(path.read_bytes()) for path in paths]
    _print_merged_artworks(paths, artwork_fingerprints)

    odd_id_indices = [index for index, path in enumerate(paths) if int(path.stem) % 2]
    test_indices = odd_id_indices[::2]
    test_images = [Image.open(paths[index]).convert("RGB") for index in test_indices]
    rng = np.random.default_rng(1)

    def iterate_recall_rows() -> Iterator[TableRow]:
        for name, transform in TRANSFORMS.items():
            duplicate_fingerprints = [
                _fingerprint_file(encode_image(transform(image, rng))) for image in test_images
            ]
            group_labels = group_duplicates([*artwork_fingerprints, *duplicate_fingerprints])
            recall = np.mean(group_labels[len(paths) :] == group_labels[test_indices])
            yield name, f"{recall:.1%}"

    def iterate_backdrop_rows() -> Iterator[TableRow]:
        for diameter in DISC_DIAMETERS:
            scenes = [_paste_disc_on_backdrop(image, diameter) for image in test_images[::7]]
            fingerprints = [_fingerprint_file(encode_image(scene)) for scene in scenes]
            group_count = len(set(group_duplicates(fingerprints)))
            yield diameter, f"{group_count} of {len(scenes)}"

    print_table("Transform", f"Recall on {len(test_images)}", rows=iterate_recall_rows())
    print_table("Discs on one 480 px backdrop, px", "Distinct groups", rows=iterate_backdrop_rows())


def time_search(_scratch_directory: Path) -> None:
    """Time the search alone, among random crops of the artworks, many of which overlap."""
    rng = np.random.default_rng(0)
    fingerprints = []
    for path in list_web_images():
        image = Image.open(path).convert("RGB")
        fingerprints += [_fingerprint_random_crop(image, rng) for _ in range(CROPS_PER_ARTWORK)]
    shuffled_fingerprints = rng.permutation(np.stack(fingerprints))

    def iterate_rows() -> Iterator[TableRow]:
        for image_count in SEARCH_SIZES:
            seconds = time_call(group_duplicates, shuffled_fingerprints[:image_count])
            yield image_count, 1000 * seconds / image_count

    print_table("Images", "ms per image", rows=iterate_rows())


def _print_merged_artworks(paths: list[Path], fingerprints: list[np.ndarray]) -> None:
    merged_pairs = [
        (paths[representative_index].stem, paths[index].stem)
        for index, representative_index in enumerate(group_duplicates(fingerprints))
        if representative_index != index
    ]
    merged_count = len(merged_pairs)
    print(f"{merged_count} of {len(paths):,} artworks are merged with another: {merged_pairs}\n")


def _paste_disc_on_backdrop(image: Image.Image, diameter: int) -> Image.Image:
    """Return a grey gradient with `image` in a central disc of `diameter` pixels."""
    mask = Image.new("L", (diameter, diameter))
    ImageDraw.Draw(mask).ellipse((0, 0, diameter, diameter), 255)
    scene = Image.linear_gradient("L").resize(BACKDROP_SIZE).convert("RGB")
    top_left = (scene.width // 2 - diameter // 2, scene.height // 2 - diameter // 2)
    scene.paste(image.resize(mask.size), top_left, mask)
    return scene


def _fingerprint_file(image_bytes: bytes) -> np.ndarray:
    return compute_fingerprint(decode_photo(image_bytes, FINGERPRINT_DECODE_SIZE))


def _fingerprint_random_crop(image: Image.Image, rng: np.random.Generator) -> np.ndarray:
    relative_size = rng.uniform(0.15, 0.4)
    relative_corner = rng.uniform(0, 1 - relative_size, 2)
    left, top = relative_corner * image.size
    right, bottom = (relative_corner + relative_size) * image.size
    box = (left, top, right, bottom)
    crop = image.resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BILINEAR, box)
    return compute_fingerprint(Photo(np.asarray(crop), CROP_SIZE, CROP_SIZE))
