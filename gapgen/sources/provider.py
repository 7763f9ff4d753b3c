"""The interface through which a build reads candidate artworks and their image files."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path

from gapgen.artwork import Artwork, SkippedImage
from gapgen.credits import CUSTOM_IMAGES_CREDIT
from gapgen.dataset.manifest import Origin
from gapgen.images.decode import ImageFile


class CandidateProvider(ABC):
    """Base class of `LocalProvider` and `RemoteProvider`.

    Selection reads candidates with `take_candidates`. Rendering reads the selected artworks with
    `get_image_file`, after `restore_artworks` if they were selected earlier or `is_ready` is false.

    Attributes:
        is_remote: Whether each candidate requires a download. Remote candidates are yielded in
            rank order, so that a build can stop as soon as it has enough.
        credit: The credit for the images, which the dataset card states.
        default_n: Number of puzzles to build if `n` is not set. None means all candidates.
        code_hash: Hash of the source's code if it is a user plug-in, and otherwise empty.
        excluded_photos: The `Artwork.photo` values that selection will exclude, which a remote
            provider need not download.
    """

    is_remote = False
    credit = CUSTOM_IMAGES_CREDIT
    default_n: int | None = None
    code_hash = ""
    excluded_photos: Container[str] = ()

    @abstractmethod
    def get_origin(self) -> Origin:
        """Return an identifier of the source's current content."""

    @abstractmethod
    def take_candidates(
        self, count: int | None
    ) -> Iterator[tuple[Artwork, ImageFile] | SkippedImage]:
        """Yield the next `count` candidates with their files, or all remaining ones if None."""

    @abstractmethod
    def count_candidates(self) -> int:
        """Return the number of candidates, including those that will be skipped."""

    @abstractmethod
    def restore_artworks(
        self, artworks: Iterable[Artwork], scratch_directory: Path
    ) -> Iterator[SkippedImage]:
        """Prepare `artworks` for `get_image_file`, and yield those that are changed or missing.

        Images that can only be read sequentially are copied into `scratch_directory`.
        """

    @abstractmethod
    def get_image_file(self, artwork: Artwork) -> ImageFile:
        """Return the file of a restored artwork."""

    def is_ready(self) -> bool:
        """Return whether `get_image_file` works for all taken candidates without restoring them."""
        return True

    def get_split_sizes(self) -> Mapping[str, int] | None:
        """Return the relative sizes of the source's splits, if the candidates do not show them."""
        return None

    def load_more_candidates(self, unfilled_fractions: Mapping[str, float] | None) -> bool:
        """Load further candidates, and return whether there were any.

        `unfilled_fractions` maps each split to the fraction of its quota that is still unfilled.
        None loads all remaining candidates.
        """
        return False

    def block_private_addresses(self) -> None:  # noqa: B027
        """Reject artwork URLs that resolve to a non-public IP address."""

    def close(self) -> None:  # noqa: B027
        """Release connections and temporary files. `get_image_file` still works afterwards."""
