"""The allowlist of source columns that enter a dataset.

Other columns can hold private data: img2dataset stores GPS coordinates in `exif`, for example.
"""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from gapgen.artwork import METADATA_COLUMNS
from gapgen.errors import UsageError
from gapgen.sources.splits import parse_split_name
from gapgen.utils.progress import logger

# `classification` and `split` are read by the build, and do not become columns.
_DEFAULT_COLUMNS = (*METADATA_COLUMNS, "text", "caption", "label", "classification", "split")
_SPLIT_COLUMNS = ("split", "splits", "datasplit", "datasetsplit")
# These columns can also hold other groups, so only values such as `test` count as splits.
_POSSIBLE_SPLIT_COLUMNS = ("subset", "set", "partition", "usage", "phase")
_MAX_LISTED_COLUMNS = 40


class ColumnFilter:
    """Decides which columns of one source are copied, and records the columns that it has seen.

    Names match regardless of case, spacing and punctuation.

    Args:
        keep_column: The columns to allow in addition to metadata, captions and class labels.
    """

    def __init__(self, keep_column: Sequence[str]) -> None:
        self._keep_column = keep_column
        self._requested_keys = set(map(_normalise_name, keep_column))
        self._allowed_keys = set(map(_normalise_name, (*_DEFAULT_COLUMNS, *keep_column)))
        self._decisions: dict[str, bool] = {}
        self._is_reported = False

    def is_allowed(self, name: str) -> bool:
        """Return whether the column `name` enters the dataset, and record that it exists."""
        if name not in self._decisions:
            self._decisions[name] = _normalise_name(name) in self._allowed_keys
        return self._decisions[name]

    def allow_column(self, name: str) -> None:
        """Record a column that is used whatever its name, such as one of class labels."""
        self._decisions[name] = True

    def is_requested(self, name: str) -> bool:
        """Return whether `keep_column` names the column `name`."""
        return _normalise_name(name) in self._requested_keys

    def select_fields(
        self, row: Mapping[str, Any], class_columns: Collection[str] = ()
    ) -> dict[str, str]:
        """Return the allowed, non-empty values of `row` as text, with any split under `split`.

        A list or an object is kept, as JSON, only if `keep_column` names its column.
        `class_columns` hold class labels, and are allowed whatever their names.
        """
        fields = {}
        for name, value in row.items():
            key = _normalise_name(name)
            is_nested = isinstance(value, list | dict)
            if isinstance(value, bytes) or (is_nested and not self.is_requested(name)):
                self._decisions.setdefault(name, False)
                continue
            text = _format_value(value)
            if key in _SPLIT_COLUMNS or (key in _POSSIBLE_SPLIT_COLUMNS and parse_split_name(text)):
                self.allow_column(name)
                if text and (key == "split" or "split" not in fields):
                    fields["split"] = text
                if key == "split" or not self.is_requested(name):
                    continue
            is_allowed = key in self._allowed_keys or name in class_columns
            self._decisions[name] = is_allowed or self._decisions.get(name, False)
            if is_allowed and text:
                fields[key if key in _DEFAULT_COLUMNS else name] = text
        return fields

    def report_columns(self) -> None:
        """Log the columns that were left out. Only the first successful call has an effect.

        Raises:
            UsageError: `keep_column` names a column that the source lacks.
        """
        if self._is_reported:
            return
        source_keys = set(map(_normalise_name, self._decisions))
        for name in self._keep_column:
            if _normalise_name(name) not in source_keys:
                raise UsageError(
                    f"--keep-column must name a column of the source, got {name!r}. Its columns "
                    f"are: {_format_names(list(self._decisions)) or 'none'}."
                )
        self._is_reported = True
        if omitted_names := [name for name, allowed in self._decisions.items() if not allowed]:
            logger.info(
                f"These columns of the source are left out: {_format_names(omitted_names)}. "
                "To copy one into the dataset, pass --keep-column NAME."
            )


def _format_value(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


@lru_cache(maxsize=1024)
def _normalise_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _format_names(names: list[str]) -> str:
    text = ", ".join(names[:_MAX_LISTED_COLUMNS])
    remaining_count = len(names) - _MAX_LISTED_COLUMNS
    return f"{text} and {remaining_count:,} more" if remaining_count > 0 else text
