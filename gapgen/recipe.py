"""The recipe: every setting that affects the content of a dataset."""

import re
from collections.abc import Collection
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from gapgen.errors import UsageError
from gapgen.framing import Framing
from gapgen.spec import MATING_FRAME_CELLS, Rotation
from gapgen.utils.hub_names import is_pinned_name
from gapgen.utils.model_location import pin_model_name
from gapgen.utils.plugins import get_qualified_name, is_plugin_reference
from gapgen.utils.settings import read_toml, validate_settings

MIN_GRID_SIZE = 2
MAX_GRID_SIZE = 20
MIN_PIECES = 2
MAX_LOOSE_PIECES = 100
MAX_CANVAS_SIZE = 5120
MAX_PUZZLE_PIXELS = 2 * MAX_CANVAS_SIZE**2
"""The maximum total area of the piece images of one puzzle."""

BUILTIN_SOURCES = {"met": "gapgen.sources.met.source:Met", "sample": "gapgen.sources.sample:Sample"}
BUILTIN_CUTS = {
    "grid": "gapgen.render.cuts.grid:Grid",
    "fracture": "gapgen.render.cuts.fracture:Fracture",
}
OUTLINE_0_1 = "outline-0.1"
"""The default shape model of release 0.1.0, which rebuilding its datasets requires."""
REAL_SHAPES_PREFIX = "real:"
"""Marks a `shapes` value as the path of real fragments."""
RENDER_SETTINGS = {
    "shapes",
    "cut",
    "erosion",
    "wear",
    "fade",
    "rotate",
    "missing",
    "distractors",
    "effect",
}
"""The settings that do not affect which artworks are selected."""
DATASET_PLACEHOLDER = "another dataset"
"""The text that a manifest records in place of each value of `exclude` and `splits_from`."""

# Each of these settings is either a built-in name or a local path.
_BUILTIN_NAMES = {
    "source": BUILTIN_SOURCES,
    "catalog": ("hub", "api"),
    "shapes": ("outline", OUTLINE_0_1, "paper", "square"),
}
# Manifests are published, so they record these words in place of local paths.
_PATH_PLACEHOLDERS = {"source": "folder", "catalog": "file", "shapes": "custom"}


@cache
def _parse_grid(grid: int | str) -> tuple[int, ...]:
    """Return (size,) for `5`, (rows, columns) for `4x6`, or () if the syntax is invalid."""
    return _parse_integers(str(grid), separators="xX\N{MULTIPLICATION SIGN}")


@cache
def _parse_pieces(pieces: int | str) -> tuple[int, ...]:
    """Return (count,) for `7`, (minimum, maximum) for `2-8`, or () if the syntax is invalid."""
    return _parse_integers(str(pieces), separators="-\N{EN DASH}")


def _parse_integers(text: str, separators: str) -> tuple[int, ...]:
    match = re.fullmatch(rf"\s*(\d{{1,9}})(?:\s*[{separators}]\s*(\d{{1,9}}))?\s*", text)
    return tuple(int(digits) for digits in match.groups() if digits) if match else ()


def _normalise_grid(value: Any) -> int | str:
    """Convert `4 X 6` or (4, 6) to "4x6", and a square grid to an integer."""
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    sizes = _parse_grid(text)
    if not sizes or min(sizes) < MIN_GRID_SIZE or max(sizes) > MAX_GRID_SIZE:
        raise ValueError(
            "expected the number of cells per side, or rows x columns such as 4x6, each from "
            f"{MIN_GRID_SIZE} to {MAX_GRID_SIZE}"
        )
    rows, columns = sizes[0], sizes[-1]
    return rows if rows == columns else f"{rows}x{columns}"


def _normalise_pieces(value: Any) -> int | str:
    """Convert `2 - 8` or (2, 8) to "2-8", and a single count to an integer."""
    text = "-".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    bounds = _parse_pieces(text)
    if bounds == (0,):
        return 0
    if not bounds or not MIN_PIECES <= bounds[0] <= bounds[-1] <= MAX_LOOSE_PIECES:
        raise ValueError(
            f"expected a number, or a range such as 2-8, from {MIN_PIECES} to {MAX_LOOSE_PIECES}"
        )
    minimum, maximum = bounds[0], bounds[-1]
    return minimum if minimum == maximum else f"{minimum}-{maximum}"


def _convert_path_to_text(value: Any) -> Any:
    return str(value.absolute()) if isinstance(value, Path) else value


def _validate_plugin(value: Any, validate_text: ValidatorFunctionWrapHandler) -> Any:
    """Validate a path or a scalar as text, and accept any other object unchanged."""
    value = _convert_path_to_text(value)
    return validate_text(value) if isinstance(value, str | int | float | None) else value


def _wrap_single_value(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_wrap_single_value)]
NameOrPath = Annotated[str, BeforeValidator(_convert_path_to_text), Field(min_length=1)]
NamesOrPaths = Annotated[tuple[NameOrPath, ...], BeforeValidator(_wrap_single_value)]
Plugin = Annotated[Name, WrapValidator(_validate_plugin)]
"""The name of a built-in or a `module:Class` reference; in Python, also a class or an instance."""
Plugins = Annotated[tuple[Plugin, ...], BeforeValidator(_wrap_single_value)]
GridSize = Annotated[int | str, BeforeValidator(_normalise_grid)]
PieceRange = Annotated[int | str, BeforeValidator(_normalise_pieces)]
PuzzleCount = int | Literal["all"]
PuzzlesPerImage = Annotated[int, Field(ge=1, le=10_000)]
PieceSize = Annotated[int, Field(ge=16, le=1024)]
NonNegativeInt = Annotated[int, Field(ge=0)]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False)]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Strength = Annotated[float, Field(ge=0, le=1)]
ImageSize = Literal["original", "web"]
FitMode = Literal["crop", "stretch"]
SplitName = Literal["train", "validation", "test"]
SplitPolicy = Literal["auto", "hash", SplitName]


class Recipe(BaseModel):
    """The immutable settings that determine the content of a dataset.

    Command-line flags, the keys of a TOML recipe and the keyword arguments of `gapgen.build` have
    the same names as these fields. `Recipe.model_fields[name].description` documents each one.

    Raises:
        pydantic.ValidationError: A setting is unknown or invalid, or conflicts with another.
            Functions that take the settings as keyword arguments raise `UsageError` instead.

    Examples:
        >>> import gapgen
        >>> recipe = gapgen.Recipe(source="sample", grid="4x6", piece_size=32, missing=2)
        >>> recipe.rows, recipe.columns, recipe.piece_count
        (4, 6, 22)
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True
    )

    source: Plugin = "met"
    """Source of the images: met (the Metropolitan Museum of Art), sample (bundled photographs), a
    directory, a zip, tar or Parquet file, a table of URLs, hf:USER/NAME (a Hugging Face dataset),
    or module:Class."""
    image_column: str = ""
    """Name of the column that contains the images or their URLs, if the source has several."""
    keep_column: Names = ()
    """A column of the source to copy into the dataset, in addition to the documented metadata and
    class labels. Accepts several values."""
    catalog: NameOrPath = "hub"
    """Catalogue of the Met's objects: hub (the copy on the Hugging Face Hub), api (the Met's API),
    or a CSV file."""
    image_size: ImageSize = "original"
    """Resolution of the images to download from the Met: original, or web (about 600 px)."""
    department: Names = ()
    """Select only artworks of this department. Accepts several values."""
    classification: Names = ()
    """Select only artworks with this classification, such as Paintings. Accepts several values."""
    n: PuzzleCount | None = None
    """Total number of puzzles, or all to use every image. The default is 20000 for the Met, and
    all for other sources."""
    per_image: PuzzlesPerImage = 1
    """Number of puzzles to cut from each image, from 1 to 10000."""
    seed: NonNegativeInt = 0
    """Random seed for image selection, piece shapes, damage and shuffling. It does not affect
    which split an image is in."""
    grid: GridSize = 5
    """Number of cells per side, or rows x columns such as 4x6. Each number is from 2 to 20."""
    pieces: PieceRange = 0
    """Number of pieces in a loose puzzle, which has no grid, or a range such as 2-8. Each number
    is from 2 to 100, and cut must be fracture or a plug-in. 0 creates grid puzzles."""
    mean_pieces: NonNegativeFloat = 0
    """Mean number of pieces per loose puzzle, strictly inside the range set by pieces. 0 samples
    that range uniformly."""
    piece_size: PieceSize = 128
    """Width and height of a cell in pixels, from 16 to 1024. For loose puzzles, the typical size
    of a piece."""
    fit: FitMode = "crop"
    """How an image is fitted to the canvas: crop keeps its centre and its aspect ratio, and
    stretch resizes the whole image."""
    max_enlarge: PositiveFloat = 2.0
    """Maximum upscaling factor. Images that need more to fill the canvas are skipped."""
    shapes: NameOrPath = "outline"
    """Piece shapes for the grid cut: outline or paper (bundled shape models), square, the
    directory of a trained shape model, USER/NAME[@REVISION] on the Hub, or real:PATH (the outlines
    of the fragments at PATH)."""
    cut: Plugin = "grid"
    """How the canvas is divided: grid masks each cell with an independent shape, fracture creates
    pieces with complementary edges, and module:Class names a plug-in."""
    erosion: NonNegativeFloat = 0
    """Mean depth in pixels by which each outline is eroded, up to an eighth of the piece size."""
    wear: Strength = 0
    """Strength of the discolouration, stains and flaking of each piece, from 0 to 1."""
    fade: Strength = 0
    """Strength with which the whole image fades to the colour of plaster, from 0 to 1."""
    effect: Plugins = ()
    """A module:Class plug-in to apply to each piece after the built-in damage. Accepts several
    values."""
    rotate: Rotation = "none"
    """Random rotation of each piece: none, quarter (a multiple of 90 degrees), or free (any
    angle)."""
    missing: NonNegativeInt = 0
    """Number of pieces to remove from each puzzle. At least two must remain."""
    distractors: NonNegativeInt = 0
    """Number of pieces to add to each puzzle from other images of the same split, up to the
    puzzle's number of pieces."""
    exclude: NamesOrPaths = ()
    """A dataset whose images, and their near-duplicates, are excluded. Accepts several values."""
    splits: SplitPolicy = "auto"
    """How images are assigned to splits. hash uses a hash of each image. auto keeps the source's
    splits, or hashes if it has none. train, validation or test assigns every image to that
    split."""
    splits_from: NamesOrPaths = ()
    """A dataset whose images, and their near-duplicates, keep the splits that they have there.
    Accepts several values."""
    only: SplitName | None = None
    """Render only this split. Its rows are identical to those of a full build."""
    license: str = ""
    """Licence of the source images for the dataset card, such as cc-by-4.0, if the source does not
    state one."""

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        self._validate_selection()
        self._validate_layout()
        self._validate_damage()
        self._validate_size()
        return self

    def _validate_selection(self) -> None:
        if isinstance(self.n, int) and self.n < 1:
            raise ValueError(f"n must be at least 1 or 'all', got {self.n}.")
        if self.splits_from and self.splits not in ("auto", "hash"):
            raise ValueError(
                f"splits_from requires splits='auto' or 'hash', got splits={self.splits!r}."
            )

    def _validate_layout(self) -> None:
        if self.pieces and (self.cut == "grid" or self.grid != _DEFAULTS["grid"]):
            raise ValueError(
                f"pieces = {self.pieces} creates loose puzzles, which require cut = fracture and "
                f"no grid setting, got cut = {self.cut} and grid = {self.grid}."
            )
        min_pieces, max_pieces = self.piece_range
        if self.mean_pieces and not min_pieces < self.mean_pieces < max_pieces:
            raise ValueError(
                "mean_pieces must be strictly inside the range set by pieces, got "
                f"mean_pieces={self.mean_pieces:g} and pieces={self.pieces}."
            )

    def _validate_damage(self) -> None:
        min_pieces, _ = self.piece_range
        for name, limit, reason in (
            ("erosion", self.piece_size / 8, "an eighth of piece_size"),
            ("missing", min_pieces - MIN_PIECES, f"so that two of the {min_pieces} pieces remain"),
            ("distractors", min_pieces, "the number of pieces"),
        ):
            if (value := getattr(self, name)) > limit:
                raise ValueError(f"{name} is {value}, but the limit is {limit:g}, {reason}.")

    def _validate_size(self) -> None:
        if self.canvas_size > MAX_CANVAS_SIZE:
            raise ValueError(
                f"The canvas size is {self.canvas_size} px, but the limit is {MAX_CANVAS_SIZE} px. "
                "Lower piece_size, grid or pieces."
            )
        if self.piece_count * self.frame_size**2 > MAX_PUZZLE_PIXELS:
            raise ValueError(
                f"{self.piece_count} piece images of size {self.frame_size} px exceed the limit of "
                f"{MAX_PUZZLE_PIXELS // 10**6} megapixels a puzzle. "
                "Lower piece_size, grid or pieces."
            )

    @property
    def rows(self) -> int:
        """The number of rows in `grid`."""
        return _parse_grid(self.grid)[0]

    @property
    def columns(self) -> int:
        """The number of columns in `grid`."""
        return _parse_grid(self.grid)[-1]

    @property
    def piece_range(self) -> tuple[int, int]:
        """The minimum and maximum number of pieces, before `missing` and `distractors` apply."""
        if not self.pieces:
            cell_count = self.rows * self.columns
            return cell_count, cell_count
        bounds = _parse_pieces(self.pieces)
        return bounds[0], bounds[-1]

    @property
    def layout(self) -> str:
        """The layout as it appears in puzzle IDs, such as "5", "4x6" or "loose2-8"."""
        return f"loose{self.pieces}" if self.pieces else str(self.grid)

    @property
    def canvas_size(self) -> int:
        """The length of the canvas's longer side, in pixels."""
        return self.framing.longer_side

    @property
    def framing(self) -> Framing:
        """The size of the canvas, and how images are fitted to it."""
        if self.pieces:
            # The size of loose pieces is fixed, so the canvas must fit their maximum number.
            _, max_pieces = self.piece_range
            width = height = round(self.piece_size * (1 + max_pieces**0.5))
        else:
            width = self.columns * self.piece_size
            height = self.rows * self.piece_size
        return Framing(width, height, fit=self.fit, rotate=self.rotate)

    @property
    def piece_count(self) -> int:
        """The number of pieces per puzzle, including distractors; the mean if it varies."""
        cut_piece_count = round(self.mean_pieces or sum(self.piece_range) / 2)
        return cut_piece_count - self.missing + self.distractors

    @property
    def frame_size(self) -> int:
        """The width and height in pixels of each piece's image, for a built-in cut."""
        return self.piece_size * (MATING_FRAME_CELLS if self.cut == "fracture" else 1)

    def get_puzzle_count(self, default: int | None) -> int | None:
        """Resolve the setting `n`.

        Args:
            default: The source's default number of puzzles, or None for all.

        Returns:
            The number of puzzles to build, or None to use every image.
        """
        if self.n is None:
            return default
        return None if self.n == "all" else self.n

    def get_provenance(self) -> dict[str, Any]:
        """Convert the settings to the JSON-serialisable form that a manifest publishes.

        Returns:
            `source`, `grid`, and every other non-default setting except `license`. Defaults are
            omitted so that adding a setting changes no manifest. Local paths are replaced by
            placeholders, and Python objects by the names of their classes.
        """
        return {
            name: _convert_to_provenance(name, value)
            for name, value in self
            if name != "license" and (name in ("source", "grid") or value != _DEFAULTS[name])
        }


_DEFAULTS = {name: field.default for name, field in Recipe.model_fields.items()}


def create_recipe(base: Recipe | Path | str | None = None, /, **settings: Any) -> Recipe:
    """Return a validated recipe, with absolute paths for `source`, `catalog` and `shapes`.

    A shape model on the Hub is downloaded and pinned as `USER/NAME@COMMIT`. Workers then find it in
    the cache, and a manifest identifies it exactly.

    Args:
        base: A recipe, the path of a TOML file, the name of a shipped recipe, or None for the
            defaults. Those three paths in a TOML file are relative to the file.
        **settings: Fields of `Recipe`, which override `base`.

    Raises:
        UsageError: The file is unreadable, or a setting is unknown or invalid.
    """
    source = settings.get("source")
    if isinstance(source, str) and source == "sample" and Path(source).is_dir():
        raise UsageError(
            "source='sample' is ambiguous: it names a built-in source and a directory. Pass "
            "./sample for the directory, or change the working directory for the built-in source."
        )
    base_settings = _load_base_settings(base)
    if "pieces" in settings:  # The base's mean applies only to the base's range.
        base_settings.pop("mean_pieces", None)
    recipe = validate_settings(Recipe, base_settings | settings)
    # Workers may have a different working directory.
    return recipe.model_copy(update=_resolve_paths(dict(recipe), Path.cwd()))


def list_shipped_recipes() -> dict[str, Path]:
    """Return the TOML files that are bundled with gapgen, by names such as `damage-1`."""
    paths = sorted(Path(str(files("gapgen") / "recipes")).glob("*.toml"))
    # Any words after the second in a filename are only descriptive.
    return {"-".join(path.stem.split("-")[:2]): path for path in paths}


def describe_differences(previous: dict[str, Any], current: dict[str, Any]) -> list[str]:
    """Return a phrase for each setting that differs between two provenance dictionaries."""
    current_settings = _DEFAULTS | current
    return [
        f"{name} was {value!r}, not {current_settings.get(name)!r}"
        for name, value in (_DEFAULTS | previous).items()
        if value != current_settings.get(name)
    ]


def reject_settings(recipe: Recipe, names: Collection[str], context: str) -> None:
    """Raise `UsageError` if one of the settings `names`, which have no effect, is not the default.

    Args:
        recipe: The settings to check.
        names: The fields of `Recipe` that have no effect.
        context: The end of the sentence "NAME=VALUE has no effect".
    """
    assignments = [
        f"{name}={value!r:.200}"
        for name, value in recipe
        if name in names and value != _DEFAULTS[name]
    ]
    if len(assignments) == 1:
        raise UsageError(f"{assignments[0]} has no effect {context}. Remove it.")
    if assignments:
        raise UsageError(f"{' and '.join(assignments)} have no effect {context}. Remove them.")


def _load_base_settings(base: Recipe | Path | str | None) -> dict[str, Any]:
    if base is None:
        return {}
    if isinstance(base, Recipe):
        return dict(base)
    path = Path(base)
    toml_path = path if path.is_file() else list_shipped_recipes().get(str(base), path)
    settings = read_toml(toml_path)
    return settings | _resolve_paths(settings, path.parent)


def _convert_to_provenance(name: str, value: Any) -> Any:
    if name in ("exclude", "splits_from"):
        return [DATASET_PLACEHOLDER] * len(value)
    if name == "effect":
        return [_get_plugin_name(effect) for effect in value]
    if name == "shapes" and value.startswith(REAL_SHAPES_PREFIX):
        return "real outlines"
    if _is_local_path(name, value) or (name == "source" and isinstance(value, list | tuple)):
        return _PATH_PLACEHOLDERS[name]
    if isinstance(value, tuple):
        return list(value)
    return value if isinstance(value, int | float) else _get_plugin_name(value)


def _get_plugin_name(plugin: Any) -> str:
    return plugin if isinstance(plugin, str) else get_qualified_name(plugin)


def _is_local_path(name: str, value: Any) -> bool:
    """Return whether `value` of the setting `name` is a path in the file system."""
    if name not in _BUILTIN_NAMES or not isinstance(value, str) or not value:
        return False
    if name == "source" and (is_plugin_reference(value) or value.startswith("hf:")):
        return False
    if name == "shapes" and is_pinned_name(value):
        return False
    return value not in _BUILTIN_NAMES[name]


def _resolve_paths(settings: dict[str, Any], base_directory: Path) -> dict[str, str]:
    """Return the settings that are local paths, as absolute paths under `base_directory`.

    The name of a shape model on the Hub is pinned to its commit instead.
    """
    resolved_settings = {}
    for name, value in settings.items():
        if not _is_local_path(name, value):
            continue
        if name == "shapes" and (pinned_name := pin_model_name(value, base_directory)):
            resolved_settings[name] = pinned_name
            continue
        has_prefix = name == "shapes" and value.startswith(REAL_SHAPES_PREFIX)
        prefix = REAL_SHAPES_PREFIX if has_prefix else ""
        path = base_directory.absolute() / Path(value.removeprefix(prefix)).expanduser()
        resolved_settings[name] = f"{prefix}{path}"
    return resolved_settings
