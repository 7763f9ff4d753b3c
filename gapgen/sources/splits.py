"""Detection of the splits that a source defines, in its directory names or in a split column."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath

from gapgen.errors import GapgenError

IGNORE_SPLITS_HINT = "Correct the source, or pass --splits hash to ignore its splits."

_SPLIT_PATTERNS = {
    "train": "train|training",
    "validation": "val|valid|validate|validation|dev|development",
    "test": "test|testing|eval|evaluation|holdout|heldout",
}
_GENERIC_WORDS_PATTERN = "(?:sets?|splits?|data|datasets?|images?|imgs?|photos?|pics?|files?)*"
# One word of a snake_case, CamelCase or UPPERCASE name.
_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

type _DirectoryParts = tuple[str, ...]


def parse_split_name(name: str) -> str:
    """Return the split that a whole name such as `Val`, `train2017` or `test_images` denotes.

    The result is empty if `name` denotes no split.
    """
    letters = re.sub(r"[\W\d_]", "", name).casefold()
    for split, pattern in _SPLIT_PATTERNS.items():
        if re.fullmatch(f"{_GENERIC_WORDS_PATTERN}(?:{pattern}){_GENERIC_WORDS_PATTERN}", letters):
            return split
    return ""


def find_split_in_words(name: str) -> str:
    """Return the split that a word of a name such as `DIV2K_train_HR` or `testA` denotes.

    The result is empty unless the words denote exactly one split.
    """
    splits = {parse_split_name(word) for word in _WORD_PATTERN.findall(name)}
    splits.discard("")
    return splits.pop() if len(splits) == 1 else ""


def infer_source_splits(split_column: Mapping[str, str]) -> dict[str, str]:
    """Return the split of every image, or an empty dict if the source defines no splits.

    `split_column` maps each image's relative path to its value in the source's split column,
    which may be empty. Unknown, conflicting or partial splits raise `GapgenError`.
    """
    has_column = any(split_column.values())
    splits = infer_path_splits(split_column, use_file_names=not has_column)
    has_single_split = len(splits) == len(split_column) and len(set(splits.values())) == 1
    # The column overrides a single split, and `train` alone is the name of unsplit data.
    if has_single_split and (has_column or "train" in splits.values()):
        splits = {}
    for path, value in split_column.items():
        if not value:
            continue
        split = parse_split_name(value)
        if not split:
            raise GapgenError(
                f"The split of {path} must be train, validation or test, got {value!r:.40}. "
                f"{IGNORE_SPLITS_HINT}"
            )
        if splits.setdefault(path, split) != split:
            raise GapgenError(
                f"{path} is in a {splits[path]} directory, but its split column is {value!r}. "
                f"{IGNORE_SPLITS_HINT}"
            )
    unassigned_paths = [path for path in split_column if path not in splits]
    if splits and unassigned_paths:
        path, split = next(iter(splits.items()))
        raise GapgenError(
            f"The source is only partly split: {path} is in {split}, but "
            f"{len(unassigned_paths):,} of its {len(split_column):,} images have no split, such as "
            f"{unassigned_paths[0]}. {IGNORE_SPLITS_HINT}"
        )
    return splits


def infer_path_splits(paths: Collection[str], use_file_names: bool = True) -> dict[str, str]:
    """Return the split of each of the POSIX `paths` whose directories denote one.

    If none does and `use_file_names` is true, names such as `test_1.jpg` decide, provided that
    every file has one and several splits result.
    """
    image_directories = {path: PurePosixPath(path).parts[:-1] for path in paths}
    directory_splits = _infer_directory_splits(set(image_directories.values()))
    if any(directory_splits.values()) or not use_file_names:
        return {
            path: directory_splits[directory]
            for path, directory in image_directories.items()
            if directory_splits[directory]
        }
    name_splits = {}
    for path in paths:
        name_splits[path] = find_split_in_words(PurePosixPath(path).name)
        if not name_splits[path]:
            return {}
    return name_splits if len(set(name_splits.values())) > 1 else {}


def infer_container_splits(names: Iterable[str]) -> dict[str, str]:
    """Return the splits of files such as `val-03.tar`. Only `train` files means no splits."""
    splits = {name: find_split_in_words(PurePosixPath(name).name) for name in names}
    has_held_out_split = any(split not in ("train", "") for split in splits.values())
    return {name: split for name, split in splits.items() if split} if has_held_out_split else {}


def _infer_directory_splits(directories: set[_DirectoryParts]) -> dict[_DirectoryParts, str]:
    """Return the split that each directory's path denotes, or an empty string."""
    depth = _count_wrapper_directories(directories)
    top_level_names = {parts: parts[depth] if len(parts) > depth else "" for parts in directories}
    top_level_splits = {parts: parse_split_name(name) for parts, name in top_level_names.items()}
    if all(top_level_splits.values()):
        return top_level_splits
    # `cars_train` and `cats/train` are ambiguous. They count as splits only if every directory
    # follows the same convention, and more than one split results.
    word_splits = {parts: find_split_in_words(name) for parts, name in top_level_names.items()}
    nested_splits = {parts: _find_split_in_parts(parts) for parts in directories}
    for splits in (word_splits, nested_splits):
        if all(splits.values()) and len(set(splits.values())) > 1:
            return splits
    return top_level_splits


def _count_wrapper_directories(directories: set[_DirectoryParts]) -> int:
    """Return the number of leading path parts that all `directories` share and are not splits."""
    depth = 0
    for names in zip(*directories, strict=False):
        if len(set(names)) > 1 or parse_split_name(names[0]):
            break
        depth += 1
    return depth


def _find_split_in_parts(parts: _DirectoryParts) -> str:
    """Return the split of the outermost directory that denotes one, or an empty string."""
    return next(filter(None, map(parse_split_name, parts)), "")
