"""Rendering of `index.html`, the whole report as one self-contained file."""

import base64
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from gapgen.validation.content import METADATA_COLUMNS
from gapgen.validation.report import tables
from gapgen.validation.results import Results
from gapgen.validation.shapes.statistics import COVERAGE_NEIGHBOUR_COUNT, FLOOR_SPLIT_COUNT
from gapgen.validation.shortcuts.probes import SIGNIFICANCE_LEVEL

_MEDIA_TYPES = {".jpg": "image/jpeg", ".png": "image/png"}


def render_page(results: Results, image_directory: Path, example_split: str | None) -> str:
    """Return the HTML of a report.

    Args:
        results: The results to show.
        image_directory: The directory of the report's images, which are embedded in the page.
        example_split: The split of the example puzzle, or None if there is no example.
    """

    def create_data_url(filename: str) -> str:
        path = image_directory / filename
        encoded_image = base64.b64encode(path.read_bytes()).decode()
        return f"data:{_MEDIA_TYPES[path.suffix]};base64,{encoded_image}"

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("page.html").render(
        results=results,
        example_split=example_split,
        create_data_url=create_data_url,
        tables=tables,
        metadata_columns=METADATA_COLUMNS,
        significance_level=SIGNIFICANCE_LEVEL,
        floor_split_count=FLOOR_SPLIT_COUNT,
        coverage_neighbour_count=COVERAGE_NEIGHBOUR_COUNT,
    )
