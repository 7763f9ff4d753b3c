"""Decoding of source images on workers, to measure, check and fingerprint them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched, chain
from typing import NamedTuple

import cv2
import numpy as np

from gapgen.artwork import SPLITS, Artwork, SkippedImage
from gapgen.builder.selection.rules import Candidate
from gapgen.framing import Framing
from gapgen.images.canvas import Canvas
from gapgen.images.decode import BadImageError, ImageFile, Photo, decode_photo, read_image_bytes
from gapgen.images.duplicates.fingerprints import FINGERPRINT_DECODE_SIZE, compute_fingerprint
from gapgen.recipe import Recipe
from gapgen.sources.canvas_cache import CanvasCache
from gapgen.utils.executors import WorkerPool

_IMAGES_PER_TASK = 8
# An image is flat if the standard deviation of its grey levels (0 to 255) is lower than this.
_MIN_GREY_STD = 3.0
# Decoding a smaller file a second time is faster than caching its canvas.
_LARGE_FILE_BYTES = 400_000

type SourceEntry = tuple[Artwork, ImageFile] | SkippedImage
"""An image of the source with its file, or one that the source has already skipped."""


class InspectedImage(NamedTuple):
    candidate: Candidate
    fingerprint: np.ndarray


def inspect_images(
    entries: Iterable[SourceEntry],
    recipe: Recipe,
    pool: WorkerPool,
    canvas_cache: CanvasCache | None,
) -> Iterator[InspectedImage | SkippedImage]:
    """Decode `entries` on the workers of `pool`, and yield one result for each, in order.

    Args:
        entries: The images to decode. Skipped images pass through.
        recipe: Sets the canvas that the images must fill, and may assign them all to one split.
        pool: The workers.
        canvas_cache: Receives the canvases of large usable images, so that rendering does not
            decode them again.
    """
    inspector = _Inspector(
        framing=recipe.framing,
        max_enlarge=recipe.max_enlarge,
        forced_split=recipe.splits if recipe.splits in SPLITS else None,
        canvas_cache=canvas_cache,
    )
    batches = batched(entries, _IMAGES_PER_TASK)
    return chain.from_iterable(pool.map(inspector.inspect_batch, batches))


@dataclass(frozen=True)
class _Inspector:
    """The settings that a worker needs. A recipe is not sent, because its source may be large."""

    framing: Framing
    max_enlarge: float
    forced_split: str | None
    canvas_cache: CanvasCache | None

    def inspect_batch(self, entries: Iterable[SourceEntry]) -> list[InspectedImage | SkippedImage]:
        return [
            entry if isinstance(entry, SkippedImage) else self._inspect_image(*entry)
            for entry in entries
        ]

    def _inspect_image(self, artwork: Artwork, file: ImageFile) -> InspectedImage | SkippedImage:
        image_bytes = read_image_bytes(file, artwork.sha256)
        is_large_file = len(image_bytes) > _LARGE_FILE_BYTES
        canvas_size = self.framing.longer_side
        decode_size = canvas_size if is_large_file else FINGERPRINT_DECODE_SIZE
        try:
            photo = decode_photo(image_bytes, decode_size, compute_key=not artwork.photo)
            grey_std = self._compute_grey_std(photo)
            if grey_std < _MIN_GREY_STD and not is_large_file:
                # Downscaling averages faint lines away, so measure again at the canvas size.
                grey_std = self._compute_grey_std(decode_photo(image_bytes, canvas_size))
        except BadImageError as error:
            return SkippedImage(artwork.source_id, error.reason, error.detail)

        artwork = replace(
            artwork,
            photo=artwork.photo or photo.key,
            width=photo.width,
            height=photo.height,
            split=self.forced_split or artwork.split,
        )
        rejection = self._find_rejection(artwork, photo, grey_std)
        if self.canvas_cache and is_large_file and not rejection:
            canvas = Canvas.from_photo(photo, self.canvas_cache.framing)
            self.canvas_cache.store_canvas(artwork.sha256, canvas)
        return InspectedImage(Candidate(artwork, rejection), compute_fingerprint(photo))

    def _find_rejection(
        self, artwork: Artwork, photo: Photo, grey_std: float
    ) -> SkippedImage | None:
        scale = self.framing.get_scale(artwork.width, artwork.height)
        if scale > self.max_enlarge:
            detail = f"{artwork.width} x {artwork.height} px needs {scale:.2f}x enlargement"
            return SkippedImage(artwork.source_id, "too small", detail)
        if photo.is_too_dark:
            detail = f"no level exceeds 1/16 of the declared {photo.bit_depth}-bit range"
            return SkippedImage(artwork.source_id, "too dark", detail)
        if grey_std < _MIN_GREY_STD:
            return SkippedImage(artwork.source_id, "flat", f"grey levels vary by {grey_std:.1f}")
        return None

    def _compute_grey_std(self, photo: Photo) -> float:
        """Return the standard deviation of the grey levels in the largest crop of `photo`."""
        decoded_height, decoded_width = photo.pixels.shape[:2]
        left, top, width, height = self.framing.get_largest_crop(decoded_width, decoded_height)
        crop_pixels = photo.pixels[top : top + height, left : left + width]
        _, grey_std = cv2.meanStdDev(cv2.cvtColor(crop_pixels, cv2.COLOR_RGB2GRAY))
        return float(grey_std.item())
