"""Comparison of training records, which are the cache keys of checkpoints and finished models.

A record is a JSON-serialisable dictionary of every input that determines a model.
"""

import json
from typing import Any

# These keys hold a dictionary of settings.
_SETTINGS_KEYS = ("training", "recipe")
_VALIDATION_KEYS = ("eval_every", "eval_puzzles", "validation_sha256")
# Release 0.2.0 did not record these keys, so a record without them is not compared on them.
_OPTIONAL_KEYS = (
    "seed",
    "builtin_code_sha256",
    "start_config_sha256",
    *_VALIDATION_KEYS,
)
_INPUT_NAMES = {
    "mix": "the mix",
    "shapes_sha256": "the shape model",
    "builtin_code_sha256": "gapgen's code for the model",
    "backbone_sha256": "the backbone's files",
    "start_sha256": "the initial weights",
    "start_config_sha256": "the initial model's config",
    "fragments_sha256": "the fragments",
    "validation_sha256": "the validation split",
    "puzzles_sha256": "the dataset or the source's images",
}


def describe_record_changes(stored: dict[str, Any], current: dict[str, Any]) -> list[str]:
    """Return a phrase for each input that differs between two records."""
    current = json.loads(json.dumps(current))  # Tuples are stored as lists.
    changed_keys = [
        key
        for key in _get_changed_keys(stored, current)
        if key in stored or key not in _OPTIONAL_KEYS
    ]
    # This hash also covers the seed and the plug-ins, so it is ambiguous if those changed too.
    if "puzzles_sha256" in changed_keys and {"seed", "mix", "code_sha256"} & set(changed_keys):
        changed_keys.remove("puzzles_sha256")
    # These keys follow from other inputs unless they are set, so they are named only on their own.
    if primary_keys := [key for key in changed_keys if key not in _VALIDATION_KEYS]:
        changed_keys = primary_keys
    changes = [
        change
        for key in changed_keys
        for change in _describe_change(key, stored.get(key), current.get(key))
    ]
    return list(dict.fromkeys(changes))


def _describe_change(key: str, stored: Any, current: Any) -> list[str]:
    if key in _INPUT_NAMES:
        return [_describe_hash_change(_INPUT_NAMES[key], stored)]
    if key != "code_sha256" and key not in _SETTINGS_KEYS:
        return [_describe_value_change(key, stored, current)]
    stored = stored if isinstance(stored, dict) else {}
    current = current or {}
    return [
        _describe_hash_change(f"the code of the {name}", stored.get(name))
        if key == "code_sha256"
        else _describe_value_change(name, stored.get(name), current.get(name))
        for name in _get_changed_keys(stored, current)
    ] or [_describe_value_change(key, stored, current)]


def _describe_hash_change(input_name: str, stored_hash: Any) -> str:
    return f"{input_name} {'was not recorded' if stored_hash is None else 'changed'}"


def _describe_value_change(name: str, stored: Any, current: Any) -> str:
    stored_text, current_text = (
        "unset" if value is None else repr(value) for value in (stored, current)
    )
    return f"{name} was {stored_text} and is now {current_text}"


def _get_changed_keys(stored: dict[str, Any], current: dict[str, Any]) -> list[str]:
    return [key for key in stored | current if stored.get(key) != current.get(key)]
