"""Extracts the code examples from the manual."""

import re
import shlex
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGES = sorted(
    [
        REPOSITORY_ROOT / "README.md",
        *REPOSITORY_ROOT.glob("docs/*.md"),
        *REPOSITORY_ROOT.glob("vae/*.md"),
    ]
)


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def read_commands(page):
    """Return the arguments of each `gapgen` command in the shell examples of `page`."""
    lines = "".join(read_code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("gapgen ")]


def read_plugin_examples():
    """Return the source of the manual's example source, cut and effect."""
    return "\n\n".join(read_code_blocks(REPOSITORY_ROOT / "docs/extending.md", "python")[:3])
