import pytest

from gapgen.artwork import SkippedImage, assign_split, compute_rank
from gapgen.builder.selection.quotas import DEFAULT_SPLIT_WEIGHTS
from gapgen.builder.selection.rules import (
    Candidate,
    RelatedArtwork,
    infer_split_weights,
    resolve_candidates,
    resolve_group,
)
from tests.builder.helpers import create_artwork

TRAIN_PHOTO = "ep/dt0.jpg"
TEST_PHOTO = "ep/dt1.jpg"


def create_candidate(source_id, rejection_reason=None, **fields):
    rejection = SkippedImage(source_id, rejection_reason) if rejection_reason else None
    return Candidate(create_artwork(source_id, **fields), rejection)


def create_related_artwork(role, split, source_id="related", **fields):
    return RelatedArtwork(role, create_artwork(source_id, split=split, **fields))


def summarise_outcomes(outcomes):
    """Return the split or the skip reason of each outcome."""
    return [outcome if isinstance(outcome, str) else outcome.reason for outcome in outcomes]


def test_split_and_rank_hashes_are_stable():
    splits = [assign_split(f"ep/dt{index}.jpg") for index in range(20)]
    held_out_splits = {index: split for index, split in enumerate(splits) if split != "train"}
    assert held_out_splits == {1: "test", 13: "test", 17: "validation", 19: "validation"}
    assert compute_rank(0, "436535") == 858107779869505479


def test_group_keeps_only_its_first_member():
    members = [
        create_candidate("first", photo=TEST_PHOTO),
        create_candidate("identical", photo=TEST_PHOTO),
        create_candidate("similar", photo=TRAIN_PHOTO),
    ]
    assert resolve_group(members) == [
        "test",
        SkippedImage("identical", "duplicate", "a copy of first"),
        SkippedImage("similar", "near duplicate", "a copy of first"),
    ]


def test_rejected_member_still_determines_split():
    members = [
        create_candidate("small", "too small", photo=TEST_PHOTO),
        create_candidate("large", photo=TRAIN_PHOTO),
    ]
    assert summarise_outcomes(resolve_group(members)) == ["too small", "test"]


@pytest.mark.parametrize(
    ("source_split", "related_splits", "expected"),
    [
        ("", {}, "test"),
        ("", {"replaced": "train"}, "train"),
        ("validation", {"replaced": "test"}, "validation"),
        ("", {"replaced": "test", "splits_from": "train"}, "train"),
        ("train", {"splits_from": "train"}, "train"),
        ("test", {"splits_from": "train"}, "copy across splits"),
    ],
)
def test_split_precedence_is_splits_from_source_replaced_hash(
    source_split, related_splits, expected
):
    member = create_candidate("member", photo=TEST_PHOTO, split=source_split)
    related_artworks = [create_related_artwork(*item) for item in related_splits.items()]
    assert summarise_outcomes(resolve_group([member], related_artworks)) == [expected]


def test_duplicates_across_source_splits_stay_only_in_test():
    members = [create_candidate(split, split=split) for split in ("train", "validation", "test")]
    train_outcome, validation_outcome, test_outcome = resolve_group(members)
    detail = "left out of train: a copy of test in test"
    assert train_outcome == SkippedImage("train", "copy across splits", detail)
    assert validation_outcome.reason == "copy across splits"
    assert test_outcome == "test"


def test_duplicate_of_rejected_test_image_stays_out_of_train():
    members = [create_candidate("a", split="train"), create_candidate("b", "flat", split="test")]
    assert summarise_outcomes(resolve_group(members)) == ["copy across splits", "flat"]


@pytest.mark.parametrize("key", ["photo", "sha256"])
def test_member_that_related_dataset_uses_is_preferred(key):
    members = [create_candidate("new"), create_candidate("old", **{key: "shared"})]
    related_artwork = create_related_artwork("replaced", "validation", **{key: "shared"})
    outcomes = resolve_group(members, [related_artwork])
    assert summarise_outcomes(outcomes) == ["near duplicate", "validation"]


def test_exclusion_removes_whole_group_and_beats_splits_from():
    members = [create_candidate("a"), create_candidate("b")]
    related_artworks = [
        create_related_artwork("splits_from", "train"),
        create_related_artwork("exclude", "test", "excluded"),
    ]
    assert resolve_group(members, related_artworks) == [
        SkippedImage("a", "excluded", "a copy of excluded"),
        SkippedImage("b", "excluded", "a copy of excluded"),
    ]


def test_related_artwork_affects_only_its_group():
    candidates = [create_candidate("a", photo=TRAIN_PHOTO), create_candidate("b")]
    related_artworks = [create_related_artwork("exclude", "test")]
    outcomes = resolve_candidates(candidates, related_artworks, [0, 1, 0], prefer_largest=True)
    assert summarise_outcomes(outcomes) == ["train", "excluded"]


@pytest.mark.parametrize(
    ("prefer_largest", "expected"),
    [(True, ["near duplicate", "test"]), (False, ["train", "near duplicate"])],
)
def test_group_prefers_largest_or_earliest_image(prefer_largest, expected):
    candidates = [
        create_candidate("panorama", photo=TRAIN_PHOTO, width=900, height=100),
        create_candidate("square", photo=TEST_PHOTO, width=200, height=200),
    ]
    outcomes = resolve_candidates(candidates, [], [0, 0], prefer_largest=prefer_largest)
    assert summarise_outcomes(outcomes) == expected


def test_size_tie_is_broken_by_photo_key_and_not_by_name_or_order():
    for photos in ([TRAIN_PHOTO, TEST_PHOTO], [TEST_PHOTO, TRAIN_PHOTO]):
        candidates = [
            create_candidate("a", photo=photos[0]),
            create_candidate("b", photo=photos[1]),
        ]
        outcomes = resolve_candidates(candidates, [], [0, 0], prefer_largest=True)
        assert outcomes[photos.index(TRAIN_PHOTO)] == "train"


@pytest.mark.parametrize(
    ("urls", "expected"),
    [
        (["a", "b", "c"], ["placeholder image"] * 3),
        (["a", "b", "b"], ["train", "duplicate", "duplicate"]),
        (["", "", ""], ["train", "duplicate", "duplicate"]),
    ],
)
def test_file_served_by_three_urls_is_placeholder(urls, expected):
    candidates = [
        create_candidate(str(index), photo=TRAIN_PHOTO, sha256="shared", image_url=url)
        for index, url in enumerate(urls)
    ]
    outcomes = resolve_candidates(candidates, [], [0, 0, 0], prefer_largest=False)
    assert summarise_outcomes(outcomes) == expected


def test_split_weights_follow_source_only_if_it_has_splits():
    outcomes = ["train", "train", "test", SkippedImage("a", "flat")]
    assert infer_split_weights([create_candidate("a")], outcomes) == DEFAULT_SPLIT_WEIGHTS
    split_candidates = [create_candidate("a", split="train")]
    assert infer_split_weights(split_candidates, outcomes) == {"train": 2, "test": 1}
