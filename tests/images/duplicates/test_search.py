"""Near-duplicate search groups edited copies of an image, and separates distinct images."""

from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw
from skimage import data

from gapgen.images.decode import decode_photo
from gapgen.images.duplicates.fingerprints import FINGERPRINT_DECODE_SIZE, compute_fingerprint
from gapgen.images.duplicates.search import find_duplicates_across_labels, group_duplicates
from tests.support.factories import create_image, encode_image
from tests.support.near_duplicates import NEAR_DUPLICATE_TRANSFORMS

PHOTO_NAMES = (
    "astronaut",
    "camera",
    "chelsea",
    "coffee",
    "coins",
    "immunohistochemistry",
    "rocket",
)


@cache
def load_photos():
    return [Image.fromarray(getattr(data, name)()).convert("RGB") for name in PHOTO_NAMES]


@cache
def fingerprint_photos(decode_size):
    return fingerprint_files(map(encode_image, load_photos()), decode_size)


def fingerprint_files(files, decode_size=FINGERPRINT_DECODE_SIZE):
    return np.stack([compute_fingerprint(decode_photo(file, decode_size)) for file in files])


def fingerprint_images(images):
    return fingerprint_files(map(encode_image, images))


@pytest.mark.parametrize("transform_name", NEAR_DUPLICATE_TRANSFORMS)
def test_edited_copies_are_grouped_with_their_originals(transform_name):
    rng = np.random.default_rng(0)
    transform = NEAR_DUPLICATE_TRANSFORMS[transform_name]
    edited_files = [encode_image(transform(photo, rng)) for photo in load_photos()]
    photo_count = len(edited_files)
    expected_pairs = {(index, index + photo_count) for index in range(photo_count)}
    # A large watermark can hide too much of a detailed image.
    allowed_misses = 1 if transform_name == "watermarked" else 0

    for decode_size in (384, FINGERPRINT_DECODE_SIZE):
        fingerprints = np.concatenate(
            [fingerprint_photos(decode_size), fingerprint_files(edited_files, decode_size)]
        )
        original_groups, edited_groups = np.split(group_duplicates(fingerprints), 2)
        assert original_groups.tolist() == list(range(photo_count))
        assert np.count_nonzero(edited_groups != original_groups) <= allowed_misses

        labels = ["original"] * photo_count + ["edited"] * photo_count
        pairs = set(find_duplicates_across_labels(fingerprints, labels))
        assert pairs <= expected_pairs
        assert len(expected_pairs - pairs) <= allowed_misses
        assert find_duplicates_across_labels(fingerprints, PHOTO_NAMES * 2) == []


def test_centre_square_is_a_duplicate_of_the_whole_image():
    image = create_image(0, (600, 300))
    fingerprints = fingerprint_images([image, image.crop((150, 0, 450, 300))])
    assert group_duplicates(fingerprints).tolist() == [0, 0]


def test_burst_forms_one_group_although_each_frame_has_exact_duplicates():
    photo, unrelated_photo = load_photos()[:2]
    frames = [photo.crop((left, 0, left + 300, 300)) for left in range(0, 200, 10)]
    burst = fingerprint_images(frames).repeat(5, axis=0)
    fingerprints = np.concatenate([burst, fingerprint_images([unrelated_photo])])
    assert set(group_duplicates(fingerprints)) == {0, len(burst)}


@pytest.mark.parametrize("object_size", [70, 160])
def test_different_objects_on_the_same_backdrop_are_not_duplicates(object_size):
    backdrop = Image.linear_gradient("L").resize((480, 400)).convert("RGB")
    mask = Image.new("L", (object_size, object_size))
    ImageDraw.Draw(mask).ellipse((0, 0, object_size, object_size), 255)
    corner = (240 - object_size // 2, 200 - object_size // 2)
    images = [backdrop.copy() for _ in range(60)]
    for seed, image in enumerate(images):
        image.paste(create_image(seed, mask.size), corner, mask)

    groups = group_duplicates(fingerprint_images([*images, images[59].reduce(2)]))

    assert groups.tolist() == [*range(60), 59]


def test_met_images_are_distinct_except_for_known_duplicates(real_data):
    paths = sorted((real_data / "met/images").iterdir())
    groups = group_duplicates(fingerprint_files(path.read_bytes() for path in paths))
    group_by_object_id = dict(zip((path.stem for path in paths), groups, strict=True))
    assert group_by_object_id["16513"] == group_by_object_id["10382"]
    assert len(set(groups)) > 0.99 * len(paths)
