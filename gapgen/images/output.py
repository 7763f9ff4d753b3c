"""Saving images with a metadata tag that identifies them as gapgen's output.

Sources skip tagged images. Otherwise a preview of training puzzles that is saved in a source
directory could enter the test split.
"""

from pathlib import Path

from PIL import ExifTags, Image

from gapgen.errors import UsageError
from gapgen.utils.file_tree import READ_ERRORS, FileOpener
from gapgen.utils.files import write_atomically
from gapgen.utils.ownership import validate_output_file

_FORMAT_BY_SUFFIX = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".pdf": "PDF"}
_SOFTWARE_TAG = "gapgen picture"
_PDF_PRODUCER_SEARCH_BYTES = 100


def _create_exif() -> bytes:
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _SOFTWARE_TAG
    return exif.tobytes()


GAPGEN_EXIF = _create_exif()
"""The value for the `exif` option of `Image.save` that tags an image."""


def has_gapgen_exif(image: Image.Image) -> bool:
    exif = image.info.get("exif")  # This is a string if a PNG has a text chunk named "exif".
    return isinstance(exif, bytes) and _SOFTWARE_TAG.encode() in exif


def is_gapgen_image(opener: FileOpener) -> bool:
    """Return whether a file is a readable image that has gapgen's tag."""
    try:
        with opener() as file, Image.open(file) as image:
            return has_gapgen_exif(image)
    except READ_ERRORS:
        return False


def validate_image_output(out: Path | str) -> Path:
    """Return the path `out`. Raise unless it has an image extension and may be written."""
    return validate_output_file(out, list(_FORMAT_BY_SUFFIX), _is_generated_file)


def save_image(image: Image.Image, out: Path | str) -> None:
    """Atomically save `image` with gapgen's tag, in the format of the extension of `out`.

    Raises:
        UsageError: The format is unsuitable, or `out` is a file that gapgen did not write.
    """
    path = validate_image_output(out)
    image_format = _FORMAT_BY_SUFFIX[path.suffix.lower()]
    if image.mode == "RGBA" and image_format == "JPEG":
        raise UsageError(
            f"Cannot save a transparent image as {path}, because JPEG has no alpha channel. "
            "Use .png, .webp or .pdf."
        )
    with write_atomically(path) as temporary_path:
        # Each format ignores the options that it does not support.
        image.save(
            temporary_path,
            image_format,
            quality=95,
            resolution=200,
            exif=GAPGEN_EXIF,
            producer=_SOFTWARE_TAG,
            title="",
        )


def _is_generated_file(path: Path) -> bool:
    """Return whether an image or PDF has gapgen's tag, which editors replace with their own."""
    if path.suffix.lower() != ".pdf":
        return is_gapgen_image(lambda: path.open("rb"))
    trailer = path.read_bytes().rpartition(b"/Producer")[2]
    has_tag = _SOFTWARE_TAG.encode("utf-16-be") in trailer[:_PDF_PRODUCER_SEARCH_BYTES]
    # An incremental update, such as an annotation, appends another end-of-file marker.
    return has_tag and trailer.count(b"%%EOF") == 1
