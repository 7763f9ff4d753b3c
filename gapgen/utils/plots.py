"""Reproducible Matplotlib figures, styled for a two-column paper."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

_PNG_DPI = 240
_PAPER_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType, because publishers reject Type 3 fonts.
    "text.parse_math": False,
}


@contextmanager
def create_paper_figure(stem: Path, width: float, height: float, exif: bytes) -> Iterator[Figure]:
    """Yield an empty figure, and on exit save it as `<stem>.png` and `<stem>.pdf`.

    The files depend neither on the user's Matplotlib settings nor on the date.

    Args:
        stem: The output path without an extension.
        width: The figure's width in inches.
        height: The figure's height in inches.
        exif: The EXIF data of the PNG file.
    """
    with matplotlib.style.context(["default", _PAPER_STYLE]):
        figure = Figure(figsize=(width, height))
        yield figure
        figure.savefig(
            stem.with_name(f"{stem.name}.png"),
            dpi=_PNG_DPI,
            metadata={"Software": None},
            pil_kwargs={"exif": exif},
        )
        figure.savefig(
            stem.with_name(f"{stem.name}.pdf"),
            metadata={"CreationDate": None, "Creator": None, "Producer": None},
        )
