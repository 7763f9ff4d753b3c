"""The `hf:USER/NAME` source: a Hugging Face dataset, whose files are downloaded on demand."""

import gzip
import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from pathlib import Path, PurePosixPath

import pyarrow.parquet as pq

from gapgen.artwork import Artwork, SkippedImage, compute_rank
from gapgen.dataset.manifest import Origin
from gapgen.errors import GapgenError
from gapgen.images.decode import BadImageError, ImageFile, open_image
from gapgen.recipe import Recipe
from gapgen.sources.arrow import has_image_column
from gapgen.sources.collection import MAX_PREVIEW_COUNT, CollectionSource
from gapgen.sources.hub_repository import Repository, resolve_repository
from gapgen.sources.local_provider import SUPPORTED_SOURCES_HINT, LocalProvider
from gapgen.sources.members import CONTAINER_ROLES, Role, check_path, get_role
from gapgen.sources.protocol import SourceImage
from gapgen.sources.provider import CandidateProvider
from gapgen.sources.sidecars import match_sidecars
from gapgen.sources.splits import (
    find_split_in_words,
    infer_container_splits,
    infer_path_splits,
    parse_split_name,
)
from gapgen.sources.url_table import UrlTableProvider
from gapgen.spec import Credit
from gapgen.utils.progress import logger

# In order of preference, if a repository has several kinds.
_URL_TABLE_SUFFIXES = ((".parquet",), (".csv", ".tsv", ".csv.gz", ".tsv.gz"), (".txt",))
_DOCUMENT_STEMS = ("readme", "license", "licence", "requirements", "citation", "notice")
_URL_ROWS_PER_PUZZLE = 20  # A margin for dead URLs, duplicates and small images.
# Limits the extrapolation from files that filled little of a split to 10 times their number.
_MIN_FILLED_FRACTION = 0.1
_MAX_SAMPLED_FILES = 8
_MIN_SIZE_SAMPLE = 100  # Single images that must all be too small before downloading stops.
_DOWNLOAD_THREADS = 8


def create_hub_provider(recipe: Recipe) -> CandidateProvider:
    """Return a provider of the images that a Hub dataset contains, or that its URLs refer to."""
    repository = resolve_repository(recipe.source)
    ranked_names = sorted(
        (name for name in repository.file_sizes if not check_path(name)),
        key=lambda name: compute_rank(recipe.seed, name),
    )
    provider: CandidateProvider
    if url_tables := _find_url_tables(repository, ranked_names):
        provider = _HubUrlProvider(repository, url_tables, recipe)
    else:
        provider = _HubImageProvider(repository, ranked_names, recipe)
    provider.credit = Credit(
        description=f"images of the Hugging Face dataset {repository.repo_id}",
        attribution=(
            f"The images come from the dataset {repository.repo_id} on the Hugging Face Hub, "
            f"at commit {repository.commit}. See its card for their terms and their credit."
        ),
        source_id="The image's file in that dataset, and its row or name there.",
    )
    return provider


def _find_url_tables(repository: Repository, ranked_names: list[str]) -> list[str]:
    """Return the tables of a repository whose main content is tables without images."""
    role_counts = Counter(map(get_role, ranked_names))
    image_count = role_counts[Role.IMAGE]
    if role_counts[Role.ARCHIVE] or any(name.endswith(".arrow") for name in ranked_names):
        return []
    for suffixes in _URL_TABLE_SUFFIXES:
        tables = [
            name
            for name in ranked_names
            if name.lower().endswith(suffixes)
            and PurePosixPath(name).stem.lower() not in _DOCUMENT_STEMS
            and not (image_count and get_role(name) in (Role.METADATA, Role.SIDECAR))
        ]
        if not tables or len(tables) < image_count:
            continue
        if get_role(tables[0]) is Role.METADATA and role_counts[Role.TABLE]:
            tables = [name for name in tables if get_role(name) is Role.TABLE]
        is_parquet = ".parquet" in suffixes
        return (
            [] if is_parquet and has_image_column(repository.download_file(tables[0])) else tables
        )
    return []


def _get_file_splits(repository: Repository, names: list[str]) -> dict[str, str]:
    """Return the split of each data file that has one, from the card or else from the names."""
    if repository.declared_splits:
        return {name: repository.declared_splits[name] for name in names}
    path_splits = infer_path_splits(names)
    if len(set(path_splits.values())) > 1:
        return path_splits
    return infer_container_splits(name for name in names if get_role(name) is not Role.IMAGE)


class _HubUrlProvider(UrlTableProvider):
    """Reads as many of a repository's URL tables as the number of puzzles requires."""

    def __init__(self, repository: Repository, ranked_names: list[str], recipe: Recipe) -> None:
        splits = _get_file_splits(repository, ranked_names)
        file_splits = {name: splits.get(name, "") for name in ranked_names}
        puzzle_count = recipe.get_puzzle_count(None)
        row_limit = math.inf
        if puzzle_count and not (recipe.department or recipe.classification or recipe.exclude):
            row_limit = puzzle_count * _URL_ROWS_PER_PUZZLE
        self._hub_tables = _LazyTables(repository, file_splits, row_limit)
        self._file_split_sizes = repository.sum_split_sizes(file_splits.items())
        super().__init__(self._hub_tables, recipe, repository.get_origin(), is_trusted=False)

    def get_split_sizes(self) -> Mapping[str, int] | None:
        row_counts = super().get_split_sizes()
        # The rows of some of the files do not show the proportions of the splits.
        if row_counts and self._hub_tables.is_partial and len(self._file_split_sizes or ()) > 1:
            return self._file_split_sizes
        return row_counts


class _LazyTables(Mapping[Path, str]):
    """The split of each table by its local path. Iteration downloads one table at a time.

    An invalid table therefore stops the build before the next one is downloaded. The tables of a
    split end once they have `row_limit` rows.
    """

    def __init__(
        self, repository: Repository, file_splits: Mapping[str, str], row_limit: float
    ) -> None:
        self._repository = repository
        self._file_splits = file_splits
        self._row_limit = row_limit
        self._path_splits: dict[Path, str] = {}
        self.is_partial = False

    def __iter__(self) -> Iterator[Path]:
        row_counts = Counter[str]()
        for name, split in self._file_splits.items():
            if row_counts[split] < self._row_limit:
                path = self._repository.download_file(name)
                self._path_splits[path] = split
                yield path
                row_counts[split] += _count_rows(path) if self._row_limit < math.inf else 0
        if len(self._path_splits) < len(self._file_splits) and not self.is_partial:
            self.is_partial = True
            _log_partial_download(len(self._path_splits), len(self._file_splits))

    def __getitem__(self, path: Path) -> str:
        return self._path_splits[path]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return bool(self._file_splits)


def _count_rows(path: Path) -> int:
    if path.suffix.lower() == ".parquet":
        return int(pq.read_metadata(path).num_rows)
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        return sum(1 for _ in file)


class _HubImageProvider(LocalProvider):
    """Downloads one file for each split, then more in rank order until every quota is filled.

    A data file is an image or a container. Metadata tables and sidecars are downloaded with them.
    """

    def __init__(self, repository: Repository, ranked_names: list[str], recipe: Recipe) -> None:
        self._repository = repository
        self._pending_names, skipped = _select_data_files(repository, ranked_names)
        self._ranked_data_names = list(self._pending_names)
        self._downloaded_names: list[str] = []
        self._file_splits = _get_file_splits(repository, self._pending_names)
        self._uses_file_splits = (
            recipe.splits == "auto" and len(set(self._file_splits.values())) > 1
        )
        self._puzzle_count = recipe.get_puzzle_count(None)
        self._has_started = False
        self._sidecars = defaultdict[str, list[str]](list)
        sidecar_names = (name for name in ranked_names if get_role(name) is Role.SIDECAR)
        for name, image_names in match_sidecars(sidecar_names, self._pending_names).items():
            for image_name in image_names:
                self._sidecars[image_name].append(name)
            if not image_names:
                skipped.append(SkippedImage(name, "not an image"))
        metadata_names = sorted(name for name in ranked_names if get_role(name) is Role.METADATA)
        self._collection = CollectionSource(
            {name: repository.download_file(name) for name in metadata_names},
            recipe,
            skipped,
            file_splits=self._file_splits,
            class_names=repository.class_names,
            pending_names=self._pending_names,
        )
        super().__init__(self._collection, recipe)

    def get_origin(self) -> Origin:
        return self._repository.get_origin()

    def count_candidates(self) -> int:
        """Return the number of candidates downloaded so far, after the initial download."""
        self._download_initial_files()
        return super().count_candidates()

    def take_candidates(
        self, count: int | None
    ) -> Iterator[tuple[Artwork, ImageFile] | SkippedImage]:
        self._download_initial_files()
        return super().take_candidates(count)

    def get_split_sizes(self) -> Mapping[str, int] | None:
        """Return the sizes in bytes, because row counts are unknown before the download."""
        if not self._uses_file_splits:
            return None
        return self._repository.sum_split_sizes(self._file_splits.items())

    def load_more_candidates(self, unfilled_fractions: Mapping[str, float] | None) -> bool:
        """Download as many files of each split as are estimated to fill its quota."""
        if not self._pending_names or self._has_only_small_images():
            return False
        if unfilled_fractions is None:
            return self._download_files(self._pending_names)
        if not self._uses_file_splits:
            # Every file contributes to every split, so the least filled split decides.
            unfilled_fractions = {"": max(unfilled_fractions.values())}
        downloaded_counts = Counter(map(self._get_file_split, self._downloaded_names))
        selected_names = []
        for split, names in self._group_by_split(self._pending_names).items():
            count = _estimate_file_count(downloaded_counts[split], unfilled_fractions.get(split))
            selected_names += names[:count]
        return self._download_files(selected_names)

    def restore_artworks(
        self, artworks: Iterable[Artwork], scratch_directory: Path
    ) -> Iterator[SkippedImage]:
        artworks = list(artworks)
        # A source ID is the name of a file, or that name followed by a row or a member.
        id_paths = (PurePosixPath(artwork.source_id) for artwork in artworks)
        required_names = {str(prefix) for path in id_paths for prefix in (path, *path.parents)}
        self._download_files([name for name in self._pending_names if name in required_names])
        return super().restore_artworks(artworks, scratch_directory)

    def _download_initial_files(self) -> None:
        if self._has_started:
            return
        self._has_started = True
        names = self._ranked_data_names
        containers = [name for name in names if get_role(name) in CONTAINER_ROLES]
        images = [name for name in names if get_role(name) is Role.IMAGE]
        if containers and len(images) <= max(MAX_PREVIEW_COUNT, len(containers)):
            if not self._download_container_sample(containers):
                return
            self._download_files(images)
        elif self._puzzle_count:
            for split_names in self._group_by_split(images).values():
                count = 1 if self._uses_file_splits else self._puzzle_count
                self._download_files(split_names[:count])
        if self._puzzle_count is None:
            self._download_files(self._pending_names)
        elif not set(containers).isdisjoint(self._pending_names):
            _log_partial_download(len(self._downloaded_names), len(names))

    def _download_container_sample(self, names: list[str]) -> bool:
        """Check the first container, and download some of every split unless it is unusable."""
        for name in names:
            self._download_files([name])
            # This raises any error about a table's columns. An archive may hold only annotations.
            if next(_read_image_sizes(self._collection), None) or get_role(name) is Role.TABLE:
                break
        if self._puzzle_count is None:
            return True
        if self._has_only_small_images():
            logger.warning(f"Every image in {name} is too small, so no other file is downloaded.")
            return False
        is_sorted = self._is_sorted_by_class(name)
        count = min(self._puzzle_count, _MAX_SAMPLED_FILES)
        for split_names in self._group_by_split(names).values():
            sample = _select_evenly(sorted(split_names), count) if is_sorted else split_names[:1]
            self._download_files(sample)
        return True

    def _is_sorted_by_class(self, container_name: str) -> bool:
        """Return whether a container's rows appear to be grouped by class, or by split."""
        if container_name.lower().endswith(".zip"):
            return True  # A zip stores a directory tree, and is not shuffled.
        has_file_split = container_name in self._file_splits
        class_columns = ("label", *self._repository.class_names)
        keys = [
            ("" if has_file_split else image.split, *map(image.metadata.get, class_columns))
            for image in self._collection.images()
            if isinstance(image, SourceImage)
        ]
        run_count = sum(1 for _ in groupby(keys))
        # In a shuffled file, nearly every row starts a new run of equal keys.
        return any(map(any, keys)) and run_count == len(set(keys)) <= len(keys) // 2

    def _has_only_small_images(self) -> bool:
        """Return whether a sufficient sample has been downloaded, of which no image is usable."""
        has_container = any(get_role(name) in CONTAINER_ROLES for name in self._downloaded_names)
        if not has_container and len(self._downloaded_names) < _MIN_SIZE_SAMPLE:
            return False
        has_images = False
        for width, height in _read_image_sizes(self._collection):
            has_images = True
            get_scale = self._recipe.framing.get_scale
            # The EXIF orientation may transpose the image.
            if min(get_scale(width, height), get_scale(height, width)) <= self._recipe.max_enlarge:
                return False
        return has_images

    def _get_file_split(self, name: str) -> str:
        """Return the split of a data file, or an empty string if it has none that is used."""
        return parse_split_name(self._file_splits.get(name, "")) if self._uses_file_splits else ""

    def _group_by_split(self, names: Iterable[str]) -> dict[str, list[str]]:
        names_by_split = defaultdict[str, list[str]](list)
        for name in names:
            names_by_split[self._get_file_split(name)].append(name)
        return names_by_split

    def _download_files(self, names: list[str]) -> bool:
        """Download the pending data files among `names`, and return whether there were any."""
        requested_names = set(names)
        names = [name for name in self._pending_names if name in requested_names]
        if not names:
            return False
        sidecar_names = (sidecar for name in names for sidecar in self._sidecars.get(name, ()))
        file_names = sorted({*names, *sidecar_names})
        with ThreadPoolExecutor(_DOWNLOAD_THREADS) as executor:
            paths = executor.map(
                self._repository.download_file, file_names, buffersize=_DOWNLOAD_THREADS
            )
            files = dict(zip(file_names, paths, strict=True))
        self._collection.add_files(files)
        self._downloaded_names += names
        self._pending_names = [name for name in self._pending_names if name not in files]
        self._invalidate_listing()
        return True


def _select_data_files(
    repository: Repository, ranked_names: list[str]
) -> tuple[list[str], list[SkippedImage]]:
    """Return the images and containers among `ranked_names`, and the files that are not read."""
    skipped = list(dict.fromkeys(filter(None, map(check_path, repository.file_sizes))))
    archive_stems = {
        name.partition(".")[0] for name in ranked_names if get_role(name) is Role.ARCHIVE
    }
    data_names = []
    for name in ranked_names:
        role = get_role(name)
        if role is Role.TABLE and name.rpartition(".")[0] in archive_stems:
            # img2dataset writes a table of download results beside each shard.
            skipped.append(SkippedImage(name, "not an image", "a table without a column of images"))
        elif role is Role.IMAGE or role in CONTAINER_ROLES:
            data_names.append(name)
        elif role is Role.OTHER:
            skipped.append(SkippedImage(name, "not an image"))
    if not data_names:
        raise GapgenError(
            f"hf:{repository.repo_id} has no data files: no images, archives or tables. "
            f"{SUPPORTED_SOURCES_HINT}"
        )
    # A card's illustrations are in no split, and the user cannot remove them.
    split_names = [name for name in data_names if any(map(find_split_in_words, name.split("/")))]
    unsplit_count = len(data_names) - len(split_names)
    if not repository.declared_splits and 0 < unsplit_count <= MAX_PREVIEW_COUNT:
        is_split = len(infer_path_splits(split_names)) == len(split_names)
        if is_split and unsplit_count < len(split_names):
            unsplit_names = sorted(set(data_names).difference(split_names))
            skipped += (SkippedImage(name, "outside the splits") for name in unsplit_names)
            data_names = split_names
    return data_names, skipped


def _read_image_sizes(source: CollectionSource) -> Iterator[tuple[int, int]]:
    for image in source.images():
        if isinstance(image, SourceImage):
            with suppress(BadImageError):
                data = image.data() if callable(image.data) else image.data
                content = data.read_bytes() if isinstance(data, Path) else data
                assert isinstance(content, bytes), "A collection yields encoded files."
                yield open_image(io.BytesIO(content)).size


def _select_evenly(names: list[str], count: int) -> list[str]:
    """Return up to `count` evenly spaced elements of `names`."""
    return [names[(2 * index + 1) * len(names) // (2 * count)] for index in range(count)]


def _log_partial_download(downloaded_count: int, file_count: int) -> None:
    logger.info(
        f"Sampling from {downloaded_count:,} of the dataset's {file_count:,} files. If they are "
        "sorted, some classes may be missing. A larger --n reads more files."
    )


def _estimate_file_count(downloaded_count: int, unfilled_fraction: float | None) -> int:
    """Return the number of further files that a split needs, from the yield of those downloaded.

    `unfilled_fraction` is None for a split without a quota, of which one file is read.
    """
    if unfilled_fraction is None:
        return 0 if downloaded_count else 1
    if unfilled_fraction <= 0:
        return 0
    filled_fraction = max(1 - unfilled_fraction, _MIN_FILLED_FRACTION)
    return max(math.ceil(downloaded_count * unfilled_fraction / filled_fraction), 1)
