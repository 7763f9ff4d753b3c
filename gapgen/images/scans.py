"""Scans of real fragments: segmenting one from its background, and rendering it as a piece.

Points are complex numbers x + iy, in pixels.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from PIL import Image, ImageOps

from gapgen.errors import GapgenError
from gapgen.images.decode import BadImageError, convert_to_photo, open_image, validate_pixel_count
from gapgen.utils.file_tree import READ_ERRORS, FileOpener

_TYPICAL_AREA_FRACTION = 0.62  # The area of a generated piece, divided by `piece_size**2`.
_HALF_PIXEL = 0.5 + 0.5j  # The offset from a pixel's index to its centre.

# Anti-aliasing sigmas, in output pixels. The blur is isotropic, so it does not reveal the angle.
_COLOUR_SIGMA = 0.7
_COVERAGE_SIGMA = 0.3
_MAX_BLUR_SCALE = 0.7  # At larger scales, the sigmas stay constant in input pixels.
_MAX_REDUCED_SCALE = 0.4  # Integer downscaling stops before the remaining scale exceeds this.

_MIN_FRAGMENT_AREA = 16  # pixels
_MIN_LARGEST_SHAPE_FRACTION = 0.6  # of the total foreground area
_BACKGROUND_NOISE_QUANTILE = 0.8
_MAX_BACKGROUND_NOISE = 30  # grey levels
_MIN_FOREGROUND_CONTRAST = 12  # grey levels, in addition to twice the background noise


@dataclass(frozen=True)
class FragmentScan:
    """One fragment, cropped to its bounding box."""

    pixels: np.ndarray
    """(height, width, 4) uint8 RGBA. Alpha is 0 or 255."""
    corner: complex
    """The top left corner of `pixels`, relative to the centre of the uncropped image."""
    image_size: tuple[int, int]
    """The (width, height) of the uncropped image."""

    @cached_property
    def _moments(self) -> dict[str, float]:
        return cv2.moments(cv2.extractChannel(self.pixels, 3), binaryImage=True)

    @property
    def area(self) -> float:
        """The number of opaque pixels."""
        return self._moments["m00"]

    @property
    def centroid(self) -> complex:
        """The centroid of the opaque pixels, relative to the centre of the uncropped image."""
        mean_index = complex(self._moments["m10"], self._moments["m01"]) / self.area
        return self.corner + mean_index + _HALF_PIXEL

    def downscale_to_fit(self, max_size: int) -> tuple[FragmentScan, int]:
        """Return the scan reduced to at most `max_size` pixels, and the integer factor used."""
        factor = math.ceil(max(self.pixels.shape) / max_size)
        if factor == 1:
            return self, 1
        pixels = np.array(Image.fromarray(self.pixels).reduce(factor))
        is_opaque = pixels[..., 3:] > 127
        pixels[..., 3] = 255
        pixels = np.where(is_opaque, pixels, 0)
        return FragmentScan(pixels, self.corner / factor, self.image_size), factor

    def create_piece(self, scale: float, rotation_degrees: float) -> np.ndarray:
        """Return a square uint8 RGBA image of the fragment, with its centroid at the centre.

        Args:
            scale: Output pixels per pixel of the scan.
            rotation_degrees: The counter-clockwise rotation about the centroid.
        """
        center = self.centroid - self.corner - _HALF_PIXEL
        frame_size = self._compute_frame_size(center, scale)
        # Downscaling by an integer factor first is fast, and the blur hides its artifacts.
        reduction = max(int(_MAX_REDUCED_SCALE / scale), 1)
        margin = reduction * int(4 + 3 / scale / reduction)  # room for the blur and cubic kernels
        reduced_pixels = _pad_and_reduce(self.pixels, margin, reduction)
        center = (center + (margin + 0.5) * (1 + 1j)) / reduction - _HALF_PIXEL
        remaining_scale = scale * reduction
        matrix: np.ndarray = cv2.getRotationMatrix2D(
            (center.real, center.imag), rotation_degrees, remaining_scale
        )
        matrix[:, 2] += (frame_size - 1) / 2 - np.array([center.real, center.imag])

        def blur_and_warp(image: np.ndarray, sigma: float) -> np.ndarray:
            input_sigma = sigma / min(remaining_scale, _MAX_BLUR_SCALE)
            blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), input_sigma)
            return cv2.warpAffine(blurred, matrix, (frame_size, frame_size), flags=cv2.INTER_CUBIC)

        premultiplied = blur_and_warp(reduced_pixels, _COLOUR_SIGMA)
        coverage = blur_and_warp(reduced_pixels[..., 3], _COVERAGE_SIGMA)
        # A fragment that covers no pixel by half keeps the pixel that it covers most.
        return _create_opaque_piece(premultiplied, mask=coverage >= min(127.5, coverage.max()))

    def _compute_frame_size(self, center: complex, scale: float) -> int:
        """Return a multiple of 4 that contains the scaled fragment at every rotation."""
        opaque_points = cv2.findNonZero(cv2.extractChannel(self.pixels, 3))
        hull = cv2.convexHull(opaque_points).reshape(-1, 2) @ (1, 1j)
        radius = (np.abs(hull - center).max() + 1) * scale
        return 4 * int(radius / 2 + 2)


def read_scan(opener: FileOpener, name: str) -> FragmentScan:
    """Read an image of one fragment on a transparent or uniform background.

    Args:
        opener: Opens the image file.
        name: The file's name in error messages.

    Raises:
        GapgenError: The file is unreadable, or does not show exactly one fragment.
    """
    try:
        with opener() as file:
            image = open_image(file)
            validate_pixel_count(image.size)
            ImageOps.exif_transpose(image, in_place=True)
            rgba_image = image if image.mode == "RGBA" else image.convert("RGBA")
            foreground = np.asarray(rgba_image.getchannel("A")) >= 128
    except (BadImageError, *READ_ERRORS) as error:
        raise GapgenError(f"{name} cannot be read: {error}.") from None
    if foreground.all():
        foreground = _segment_uniform_background(_convert_to_srgb(image), name)
    contour = _find_fragment_contour(foreground, name)
    left, top, width, height = cv2.boundingRect(contour)
    mask = np.zeros((height, width), np.uint8)
    cv2.drawContours(
        mask, [contour], contourIdx=0, color=1, thickness=cv2.FILLED, offset=(-left, -top)
    )
    rgb = _convert_to_srgb(image.crop((left, top, left + width, top + height)))
    return FragmentScan(
        pixels=cv2.copyTo(cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA), mask),
        corner=complex(left - image.width / 2, top - image.height / 2),
        image_size=image.size,
    )


def compute_default_scale(areas: list[float], piece_size: int) -> float:
    """Return the scale that gives the median fragment the area of a typical generated piece."""
    return piece_size * float(np.sqrt(_TYPICAL_AREA_FRACTION / np.median(areas)))


def pad_and_stack(pieces: list[np.ndarray]) -> np.ndarray:
    """Pad square RGBA images symmetrically to the size of the largest, and stack them."""
    frame_size = max(map(len, pieces))
    padded_pieces = []
    for piece in pieces:
        margin = (frame_size - len(piece)) // 2
        padded_pieces.append(np.pad(piece, [(margin, margin), (margin, margin), (0, 0)]))
    return np.stack(padded_pieces)


def _pad_and_reduce(pixels: np.ndarray, margin: int, reduction: int) -> np.ndarray:
    """Add a transparent margin, and average blocks of `reduction` x `reduction` pixels."""
    height, width = pixels.shape[:2]
    padded_pixels = cv2.copyMakeBorder(
        pixels,
        top=margin,
        bottom=margin + (-height) % reduction,
        left=margin,
        right=margin + (-width) % reduction,
        borderType=cv2.BORDER_CONSTANT,
    )
    return cv2.resize(
        padded_pixels, None, fx=1 / reduction, fy=1 / reduction, interpolation=cv2.INTER_AREA
    )


def _create_opaque_piece(premultiplied: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Convert premultiplied float32 RGBA to uint8 RGBA that is opaque in `mask` and 0 outside."""
    colours = premultiplied[mask]
    alpha = colours[:, 3:].clip(1e-3)
    piece = np.zeros(premultiplied.shape, np.uint8)
    piece[mask] = np.rint(colours * (255 / alpha)).clip(0, 255)
    piece[mask, 3] = 255
    return piece


def _convert_to_srgb(image: Image.Image) -> np.ndarray:
    photo = convert_to_photo(image, min_size=max(image.size))
    return photo.convert_to_srgb(photo.pixels)


def _segment_uniform_background(rgb: np.ndarray, name: str) -> np.ndarray:
    """Return the mask of the pixels that differ from the median colour of the image's border."""
    border = np.concatenate([rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]])
    background_colour = np.median(border, axis=0)
    noise = np.quantile(np.abs(border - background_colour).max(axis=1), _BACKGROUND_NOISE_QUANTILE)
    if noise > _MAX_BACKGROUND_NOISE:
        raise GapgenError(
            f"{name} has neither a transparent nor a plain background: its border varies by "
            f"{noise:.0f} grey levels, and the limit is {_MAX_BACKGROUND_NOISE}. Leave a margin of "
            "uniform colour on all sides of the fragment."
        )
    channel_differences = cv2.split(cv2.absdiff(rgb, np.full_like(rgb, background_colour)))
    contrast = cv2.medianBlur(np.maximum.reduce(channel_differences), 3)
    # An edge pixel with less than half the local contrast is mostly background.
    half_local_contrast = cv2.dilate(contrast, np.ones((5, 5), np.uint8)) // 2
    return (contrast > _MIN_FOREGROUND_CONTRAST + 2 * noise) & (contrast >= half_local_contrast)


def _find_fragment_contour(foreground: np.ndarray, name: str) -> np.ndarray:
    """Return the outer contour of the one dominant shape in the mask `foreground`."""
    contours, _ = cv2.findContours(
        foreground.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    areas = np.array([cv2.contourArea(contour) for contour in contours])
    if areas.max(initial=0) < _MIN_FRAGMENT_AREA:
        raise GapgenError(f"{name} shows no fragment of at least {_MIN_FRAGMENT_AREA} pixels.")
    if areas.max() < _MIN_LARGEST_SHAPE_FRACTION * areas.sum():
        raise GapgenError(f"{name} shows several shapes. Each image must contain one fragment.")
    return contours[int(areas.argmax())]
