"""A disk cache of selections, because making one decodes every candidate."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from gapgen.artwork import Artwork
from gapgen.builder.provenance import LIVE_CATALOGS
from gapgen.builder.selection.related import hash_related_datasets
from gapgen.builder.selection.selector import Selection, select_artworks
from gapgen.dataset.manifest import ARTWORKS_FILENAME, FINGERPRINTS_FILENAME, get_library_versions
from gapgen.dataset.reader import read_artworks
from gapgen.dataset.writer import write_selection
from gapgen.errors import GapgenError
from gapgen.images.canvas import CANVAS_REVISION
from gapgen.recipe import RENDER_SETTINGS, Recipe
from gapgen.sources.provider import CandidateProvider
from gapgen.utils.executors import WorkerPool
from gapgen.utils.files import write_file
from gapgen.utils.hashing import hash_file, hash_values

_CHECKSUM_FILENAME = "selection.sha256"
_KEY_LENGTH = 32

type PoolFactory = Callable[[], contextlib.AbstractContextManager[WorkerPool]]


@dataclass(frozen=True)
class CachedSelection:
    """A selection, and the cache entry that holds it.

    Attributes:
        artworks: The selected artworks, ordered by split and then by rank.
        directory: Contains `artworks.jsonl` and `fingerprints.npy`. It may be incomplete unless
            the selection is pinned.
    """

    artworks: list[Artwork]
    directory: Path


def get_cached_selection(
    recipe: Recipe,
    source: CandidateProvider,
    cache_directory: Path,
    open_pool: PoolFactory,
    *,
    max_puzzles: int | None = None,
    is_pinned: bool = False,
) -> CachedSelection:
    """Return the selection for `recipe`, and make it first if it is not cached.

    If several processes call this at once, one selects and the others read its result.

    Args:
        recipe: The build settings.
        source: Provides the candidates.
        cache_directory: The parent directory of the cache entries.
        open_pool: Opens the workers. It is called only on a cache miss.
        max_puzzles: Keep only the first artworks, up to this number of puzzles.
        is_pinned: Whether later runs depend on getting the same artworks. A pinned selection
            outlives updates of the Met's catalogue and the loss of remote images, and a failure
            to store it is an error.
    """
    key = compute_selection_key(recipe, source, max_puzzles=max_puzzles, is_pinned=is_pinned)
    directory = cache_directory / f"selection-{key[:_KEY_LENGTH]}"
    with _lock_if_writable(directory):
        artworks = _read_entry(directory)
        if artworks and (is_pinned or _are_images_available(artworks, source, directory)):
            return CachedSelection(artworks, directory)

        with open_pool() as pool:
            selection = select_artworks(recipe, source, pool)
        if max_puzzles is not None:
            selection = _truncate_selection(selection, max_puzzles)
        try:
            _write_entry(directory, selection)
        except OSError:
            if is_pinned:  # Otherwise an unwritable cache only costs time.
                raise
    return CachedSelection(selection.artworks, directory)


def compute_selection_key(
    recipe: Recipe,
    source: CandidateProvider,
    *,
    max_puzzles: int | None = None,
    is_pinned: bool = False,
) -> str:
    """Hash every input of a selection. The arguments are those of `get_cached_selection`."""
    selection_settings = {
        name: value
        for name, value in recipe.get_provenance().items()
        if name not in RENDER_SETTINGS
    }
    uses_live_catalog = recipe.source == "met" and recipe.catalog in LIVE_CATALOGS
    origin = None if is_pinned and uses_live_catalog else source.get_origin().model_dump()
    return hash_values(
        selection_settings,
        max_puzzles,
        source.default_n,
        source.code_hash,
        origin,
        hash_related_datasets(recipe),
        get_library_versions(),
        CANVAS_REVISION,
    )


def _are_images_available(
    artworks: Iterable[Artwork], source: CandidateProvider, scratch_directory: Path
) -> bool:
    """Return whether no image has changed or disappeared. The key covers local images."""
    if not source.is_remote:
        return True
    return not list(source.restore_artworks(artworks, scratch_directory))


def _truncate_selection(selection: Selection, max_puzzles: int) -> Selection:
    artworks = []
    remaining_count = max_puzzles
    for artwork in selection.artworks:
        if remaining_count == 0:
            break
        puzzle_count = min(artwork.puzzles, remaining_count)
        artworks.append(replace(artwork, puzzles=puzzle_count))
        remaining_count -= puzzle_count
    fingerprints = selection.fingerprints.select_rows(range(len(artworks)))
    return replace(selection, artworks=artworks, fingerprints=fingerprints)


def _read_entry(directory: Path) -> list[Artwork]:
    """Return the cached artworks, or an empty list if the entry is absent or corrupt."""
    with contextlib.suppress(OSError, GapgenError):
        if (directory / _CHECKSUM_FILENAME).read_bytes() == _compute_checksum(directory):
            return list(read_artworks(directory))
    return []


def _write_entry(directory: Path, selection: Selection) -> None:
    write_selection(directory, selection.artworks, (), selection.fingerprints)
    write_file(directory / _CHECKSUM_FILENAME, _compute_checksum(directory))


def _compute_checksum(directory: Path) -> bytes:
    filenames = (ARTWORKS_FILENAME, FINGERPRINTS_FILENAME)
    return hash_values([hash_file(directory / filename) for filename in filenames]).encode()


@contextlib.contextmanager
def _lock_if_writable(directory: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(FileLock(directory / ".lock"))
        yield
