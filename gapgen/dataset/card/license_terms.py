"""The licence terms that a dataset's card and its exports state."""

import re
from dataclasses import dataclass
from typing import Self

from gapgen.credits import REAL_OUTLINES_CREDIT
from gapgen.dataset.manifest import DatasetSettings
from gapgen.errors import UsageError

_MAX_LICENSE_LENGTH = 500


@dataclass(frozen=True)
class LicenseTerms:
    """The terms of use of a dataset, as plain text that is not escaped for any markup.

    Attributes:
        images: The terms for the images.
        shapes: The terms for the piece shapes.
        name: The Hub's `license_name`; None if the images have no known or stated licence.
    """

    images: str
    shapes: str
    name: str | None

    @classmethod
    def from_settings(cls, settings: DatasetSettings) -> Self:
        image_license, image_terms = _describe_image_license(settings)
        shape_terms = settings.shapes.terms
        if settings.license and has_real_outlines(settings):
            shape_terms += f" The builder states: {settings.license}"
        name = None
        if image_license:
            combined_name = f"{image_license}-images-{settings.shapes.license}"
            name = re.sub(r"[^a-z0-9.]+", "-", combined_name.lower()).strip("-")
        return cls(images=image_terms, shapes=shape_terms, name=name)


def _describe_image_license(settings: DatasetSettings) -> tuple[str | None, str]:
    """Return the short name of the images' licence, or None if there is none, and its terms."""
    credit = settings.images
    if credit.license:
        return credit.license, credit.terms or f"Their licence is {credit.license}."
    author_role = "supplied the images" if settings.recipe else "made this dataset"
    if stated_license := settings.license.strip():
        return "stated-licence", f"As stated by whoever {author_role}: {stated_license}"
    terms = f"Whoever {author_role} has stated no licence. Assume no right to use or share them."
    return None, terms


def has_real_outlines(settings: DatasetSettings) -> bool:
    """Return whether the piece shapes are the outlines of real fragments."""
    return settings.shapes.license == REAL_OUTLINES_CREDIT.license


def validate_license(license: str) -> str:
    """Return a user's licence statement without surrounding whitespace, or raise `UsageError`."""
    statement = license.strip()
    if not 0 < len(statement) <= _MAX_LICENSE_LENGTH:
        raise UsageError(
            f"license must be a name or a sentence of 1 to {_MAX_LICENSE_LENGTH} characters, "
            f"got {len(statement)} characters."
        )
    return statement
