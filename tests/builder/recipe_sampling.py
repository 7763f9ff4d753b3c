"""Random pairs of recipes that differ in one setting, for the tests of cache keys."""

import contextlib
import random
from dataclasses import dataclass

from gapgen.errors import UsageError
from gapgen.recipe import create_recipe

_MAX_ATTEMPTS = 1000


@dataclass(frozen=True)
class ScaleBrightness:
    gain: float

    def __call__(self, piece, rng):
        return (piece * (self.gain, self.gain, self.gain, 1)).astype(piece.dtype)


def get_setting_values(related_datasets):
    """Return at least two values for each field of `Recipe`. A new field must be added here."""
    dataset_lists = [(), *((str(dataset),) for dataset in related_datasets)]
    return {
        "source": ["met", "sample"],
        "image_column": ["", "photo"],
        "keep_column": [(), ("camera",), ("camera", "lens")],
        "catalog": ["hub", "api"],
        "image_size": ["original", "web"],
        "department": [(), ("Asian Art",), ("Egyptian Art",)],
        "classification": [(), ("Paintings",), ("Prints",)],
        "n": [10, 20, "all"],
        "per_image": [1, 2],
        "seed": [0, 1, 2],
        "grid": [5, 2, "2x3"],
        "pieces": [0, "4-8", "4-9"],
        "mean_pieces": [0, 5, 6],
        "piece_size": [16, 24],
        "fit": ["crop", "stretch"],
        "max_enlarge": [2, 3],
        "shapes": ["outline", "square"],
        "cut": ["grid", "fracture"],
        "erosion": [0, 1, 2],
        "wear": [0, 0.5],
        "fade": [0, 0.5],
        "effect": [(), (ScaleBrightness(0.5),), (ScaleBrightness(0.75),)],
        "rotate": ["none", "quarter", "free"],
        "missing": [0, 1],
        "distractors": [0, 1, 2],
        "exclude": dataset_lists,
        "splits": ["auto", "hash", "test"],
        "splits_from": dataset_lists,
        "only": [None, "train", "test"],
        "license": ["", "cc0-1.0"],
    }


def sample_recipe_pair(setting_name, related_datasets, seed):
    """Return two valid random recipes that differ only in `setting_name`."""
    setting_values = get_setting_values(related_datasets)
    assert setting_name in setting_values, f"Add Recipe.{setting_name} to get_setting_values."
    rng = random.Random(f"{setting_name}-{seed}")
    for _ in range(_MAX_ATTEMPTS):
        settings = {name: rng.choice(values) for name, values in setting_values.items()}
        value_pair = rng.sample(setting_values[setting_name], 2)
        with contextlib.suppress(UsageError):  # Some combinations of values are invalid.
            return [create_recipe(**settings | {setting_name: value}) for value in value_pair]
    raise AssertionError(f"No valid pair of recipes differs in {setting_name}.")
