"""Formatting of validation results as plain text for a terminal."""

import io
import textwrap
from pathlib import Path

import rich.box
import rich.table
from rich.console import Console

from gapgen.validation.report import tables
from gapgen.validation.results import PAGE_FILENAME, Results, ShapeResults

_LINE_WIDTH = 128


def format_report(results: Results, report_directory: Path) -> str:
    """Return the report as text. The verdict is last, so that it stays visible in the terminal."""
    sections = [results.dataset]
    if results.shapes:
        sections += _format_shape_sections(results.shapes)
    if results.assemblies:
        sections.append(_format_table(tables.create_assembly_table(results.assemblies)))
        sections.append(textwrap.fill(results.assemblies.reference, _LINE_WIDTH))
    if results.content:
        sections.append(_format_table(tables.create_content_table(results.content)))
    sections.append(_format_table(tables.create_check_table(results.checks), is_numeric=False))
    verdict_lines = [
        tables.format_verdict(results),
        *(f"  {failure}" for failure in results.failures),
        f"Open {report_directory / PAGE_FILENAME}",
    ]
    sections.append("\n".join(verdict_lines))
    return "\n\n".join(sections)


def _format_shape_sections(shapes: ShapeResults) -> list[str]:
    comparison = shapes.comparisons[0]
    introduction = (
        f"{shapes.pieces:,} pieces against {comparison.name} ({comparison.fragments:,}), "
        f"{shapes.normalised}. A [floor] is what real fragments score against each other."
    )
    return [
        introduction,
        _format_table(tables.create_feature_table(comparison)),
        _format_table(tables.create_score_table(shapes)),
        *(textwrap.fill(paragraph, _LINE_WIDTH) for paragraph in (shapes.reference, *shapes.notes)),
    ]


def _format_table(table: tables.Table, *, is_numeric: bool = True) -> str:
    """Return `table` in Markdown style.

    A numeric table has right-aligned values. In any other table, the last column can wrap.
    """
    rich_table = rich.table.Table(box=rich.box.MARKDOWN, show_edge=False, pad_edge=False)
    for index, heading in enumerate(table.header):
        is_right_aligned = is_numeric and index > 0
        can_wrap = not is_numeric and index == len(table.header) - 1
        rich_table.add_column(
            heading, justify="right" if is_right_aligned else "left", no_wrap=not can_wrap
        )
    for row in table.rows:
        rich_table.add_row(*row)

    buffer = io.StringIO()
    console = Console(
        file=buffer,
        width=_LINE_WIDTH,
        color_system=None,
        markup=False,
        emoji=False,
        force_jupyter=False,
    )
    console.print(rich_table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
