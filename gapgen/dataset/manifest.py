"""`manifest.json`, which records a dataset's files and the settings that produced them."""

import functools
import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from gapgen.dataset.migrations import migrate_format_1, migrate_format_2
from gapgen.errors import GapgenError
from gapgen.spec import Credit, Spec
from gapgen.utils.hashing import hash_file
from gapgen.utils.settings import format_validation_error

FORMAT_VERSION = 3

MANIFEST_FILENAME = "manifest.json"
ARTWORKS_FILENAME = "artworks.jsonl"
FINGERPRINTS_FILENAME = "fingerprints.npy"
SKIPPED_FILENAME = "skipped.csv"
CARD_FILENAME = "README.md"
REPORT_DIRECTORY_NAME = "report"

_LEAKS_BY_REVISION = {
    1: (
        "gapgen 0.1.0 rendered these pieces, and resampling artifacts in their pixels reveal "
        "where each belongs"
    ),
    2: (
        "gapgen 0.2.0 rendered these pieces, and its smoothing leaked colour from the gaps and the "
        "neighbouring cells into each of them"
    ),
}
_RECORDED_DISTRIBUTIONS = ("gapgen", "numpy", "isal", "pillow", "pyarrow", "shapely", "torch")

# A manifest is untrusted input, so its paths must stay inside the dataset directory.
_RelativePath = Annotated[str, StringConstraints(pattern=r"^((train|validation|test)/)?\w[\w.-]*$")]
_SplitName = Annotated[str, StringConstraints(pattern=r"^(train|validation|test)$")]


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True)


class FileRecord(_FrozenModel):
    """The path, relative to the dataset directory, the size in bytes and the hash of a file."""

    path: _RelativePath
    size: int
    sha256: str

    @classmethod
    def from_path(cls, directory: Path, path: str) -> FileRecord:
        file_path = directory / path
        return cls(path=path, size=file_path.stat().st_size, sha256=hash_file(file_path))

    def is_intact(self, directory: Path) -> bool:
        """Return whether the file exists in `directory` with the recorded hash."""
        file_path = directory / self.path
        return file_path.is_file() and hash_file(file_path) == self.sha256

    def has_recorded_size(self, directory: Path) -> bool:
        """Return whether the file exists in `directory` with the recorded size, without reading."""
        file_path = directory / self.path
        return file_path.is_file() and file_path.stat().st_size == self.size


class Shard(FileRecord):
    """An Arrow file that contains consecutive puzzles of one split."""

    rows: int
    """The number of puzzles."""


class Origin(_FrozenModel):
    """The version of the source from which the artworks were selected."""

    catalog: str = ""
    """The catalogue that was actually used: hub, api or file for the Met; otherwise hf or urls."""
    revision: str = ""
    """A Hub commit, or a hash of the catalogue file, of the API's listing, or of the directory."""


class DatasetSettings(_FrozenModel):
    """The spec of the puzzles, and every input except the artworks that determines their bytes.

    Attributes:
        spec: The layout and the damage of the puzzles.
        images: The credit for the images.
        shapes: The credit for the piece shapes.
        license: The licence that the dataset's author states for the images.
        recipe: The settings that differ from their defaults, as provenance only. None unless
            gapgen cut the puzzles.
        code: A hash of each custom source, cut or effect. `recipe` contains their names.
        shapes_sha256: The hash of the shape model, if the cut uses one.
        origin: The version of the source.
        excluded: The hash of the artwork list of each dataset in `exclude` or `splits_from`.
        versions: The result of `get_library_versions` when the shards were written.
        canvas_revision: The revision of the canvas renderer. None unless gapgen rendered the
            pieces.
        names_artworks: False if each puzzle's `source_id` is a placeholder.
    """

    spec: Spec
    images: Credit
    shapes: Credit
    license: str = ""
    recipe: dict[str, Any] | None = None
    code: dict[str, str] = {}
    shapes_sha256: str = ""
    origin: Origin = Origin()
    excluded: list[str] = []
    versions: dict[str, str]
    canvas_revision: int | None = None
    names_artworks: bool = True

    @property
    def leak(self) -> str:
        """A clause that says how the pixels reveal the solution; empty if no leak is known."""
        return _LEAKS_BY_REVISION.get(self.canvas_revision or 0, "")

    @property
    def leak_warning(self) -> str:
        """`leak` as a message with its remedy; empty if no leak is known."""
        if not self.leak:
            return ""
        rebuild_target = "this dataset" if self.recipe else "the dataset that was exported"
        return (
            f"{self.leak}, so scores on them are invalid. "
            f"Run `gapgen rebuild` on {rebuild_target} to get the same puzzles without the leak."
        )


class Manifest(DatasetSettings):
    """The settings and the files of a finished dataset.

    Attributes:
        format_version: The version of the dataset format.
        absent_columns: The columns of the spec that the shards lack. Format 1 had no `rows`,
            and formats 1 and 2 had no `gapgen_spec`.
        artworks: The number of artworks in each split.
        skipped: The number of skipped candidates for each reason.
        splits: The shards of each split, in row order.
        other_files: The published metadata files.
        private_files: The files that are never published, because they name local files that are
            not in the dataset.
    """

    format_version: int = FORMAT_VERSION
    absent_columns: list[str] = []
    artworks: dict[str, int]
    skipped: dict[str, int]
    splits: dict[_SplitName, list[Shard]] = Field(min_length=1)
    other_files: list[FileRecord]
    private_files: list[FileRecord] = []

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"

    @property
    def shards(self) -> list[Shard]:
        return [shard for shards in self.splits.values() for shard in shards]

    @property
    def files(self) -> list[FileRecord]:
        """The published data files. They exclude the manifest, the card and the report."""
        return [*self.shards, *self.other_files]

    @property
    def recorded_paths(self) -> set[str]:
        """The relative paths of the manifest and of all files that it lists, private ones too."""
        return {MANIFEST_FILENAME, *(file.path for file in (*self.files, *self.private_files))}

    @property
    def rows(self) -> dict[str, int]:
        """The number of puzzles in each split."""
        return {split: sum(shard.rows for shard in shards) for split, shards in self.splits.items()}


@functools.cache
def get_library_versions() -> dict[str, str]:
    """Return the library versions and the CPU architecture that a build's bytes depend on."""
    import cv2  # Several distributions provide this module, so it reports its own version.

    versions = {name: version(name) for name in _RECORDED_DISTRIBUTIONS}
    return versions | {"opencv": cv2.__version__, "machine": platform.machine()}


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest of the dataset in `directory`, migrating it if its format is older."""
    path = directory / MANIFEST_FILENAME
    if not path.is_file():
        raise GapgenError(f"{directory} is not a gapgen dataset: it has no {MANIFEST_FILENAME}.")
    try:
        content = json.loads(path.read_bytes())
        format_version = content["format_version"]
        if format_version > FORMAT_VERSION:
            raise GapgenError(
                f"{directory} has format version {format_version}, and this release reads "
                f"versions up to {FORMAT_VERSION}. Upgrade gapgen."
            )
        if format_version == 1:
            content = migrate_format_1(content)
        if format_version <= 2:
            content = migrate_format_2(content)
        return Manifest.model_validate(content)
    except ValidationError as error:
        raise GapgenError(f"{path} is damaged: {format_validation_error(error)}") from None
    except ValueError, LookupError, TypeError, AttributeError:
        raise GapgenError(f"{path} is damaged, or is not a gapgen manifest.") from None
