import csv
import io
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

import gapgen
from gapgen.cli import main
from gapgen.experiments.table import Cell, Column, Comparison


def test_csv_escapes_formulas(result_paths, markup_text, capsys):
    assert main(["compare", *map(str, result_paths), "--format", "csv", "--metric", "pa"]) == 0
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [row["solver"] for row in rows] == ["Chance", "best", f"'{markup_text}", "worse"]


def test_markdown_renders_solver_names_as_text(result_paths, markup_text):
    markdown = gapgen.compare(result_paths).render("markdown")
    inline_contents = [
        [(child.type, child.content) for child in token.children]
        for token in MarkdownIt("commonmark").enable("table").parse(markdown)
        if token.children
    ]
    assert [("text", markup_text)] in inline_contents


def test_latex_escapes_names_and_notes_but_not_its_own_markup():
    cells = {r"\input{a}": Cell(80, 70, 90), "b & c": Cell(75, 0, None, p_value=0.5)}
    column = Column("my_set", "aa", cells, r"\input{a}", chance=25, puzzles=9, artworks=9)
    latex = Comparison(list(cells), [column], comparison_count=1, notes=["100%"]).render("latex")
    expected = r"""
        correction for 1 comparison. 100\%}
        \begin{tabular}{lr}
        \hline Solver & my\_set: AA \\
        \hline Chance & 25.0 \\
        \hline \textbackslash{}input\{a\} & \textbf{80.0} {\scriptsize [70.0, 90.0]} \\
        b \& c & \underline{75.0} \\
        \hline
        \end{tabular}
        \end{table}
    """
    assert " ".join(latex.split()).endswith(" ".join(expected.split()))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_without_packages(result_paths, tmp_path):
    table = gapgen.compare(result_paths, metrics=["pa", "aa_forgiving_blanks"]).render("latex")
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{table}\end{{document}}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    assert (tmp_path / "paper.pdf").stat().st_size > 1000
