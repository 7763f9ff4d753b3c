"""The command line. Each command is imported only when it runs, which keeps `--help` fast."""

import io
import sys

from cyclopts import App, CycloptsError, Parameter

from gapgen.errors import GapgenError, UsageError
from gapgen.utils.progress import configure_console_logging

_EXIT_FAILURE = 1
_EXIT_USAGE = 2
_EXIT_INTERRUPTED = 130

_GROUP_SUMMARIES = {
    "solver": "Train a solver.",
    "vae": "Train a shape model, or sample masks from one.",
}
COMMAND_SUMMARIES = {
    "browse": "Write an offline HTML page of puzzles and a solver's predictions.",
    "build": "Build a dataset, or resume an interrupted build.",
    "cache": "Show the size of the cache, or prune it.",
    "compare": "Print a table of solvers by datasets, with intervals and paired tests.",
    "demo": "Build, validate and solve a small dataset of built-in photographs, offline.",
    "evaluate": "Score a solver's predictions.",
    "export": "Write a dataset as the GAP paper's HDF5 files, or as directories of PNG pieces.",
    "harvest": "Download a build's images into the cache, so that the build needs no network.",
    "import": "Convert RePAIR's real puzzles, GAP's HDF5 files or an export into a dataset.",
    "info": "Summarise a dataset, or its unfinished build.",
    "push": "Publish a dataset, a solver or a shape model on the Hugging Face Hub.",
    "rebuild": "Render a dataset again from its manifest, and compare the shard hashes.",
    "show": "Draw puzzles: shuffled, solved, and as predicted.",
    "solve": "Run a solver on a dataset, or reassemble scans of your own fragments.",
    "solver train": "Train a solver on a dataset or on endless puzzles. The same command resumes.",
    "sweep": "Build, solve, score and plot as settings vary. --n counts test puzzles.",
    "vae sample": "Sample masks from a shape model, and draw them in one image.",
    "vae train": "Train a shape model on real fragments. The same command resumes.",
    "validate": "Check integrity, shortcuts and shapes, and write a report. Exits 1 on failure.",
}


def _create_app() -> App:
    app = App(
        name="gapgen",
        help="Build jigsaw-puzzle datasets whose pieces look like archaeological fragments.",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for group_name, summary in _GROUP_SUMMARIES.items():
        app.command(App(name=group_name, help=summary))
    for command_path, summary in COMMAND_SUMMARIES.items():
        group_name, _, name = command_path.rpartition(" ")
        parent = app[group_name] if group_name else app
        import_path = f"gapgen.cli.commands:{command_path.replace(' ', '_')}"
        parent.command(import_path, name=name, help=summary)
    return app


app = _create_app()


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return 0 on success, 1 on failure, 2 on misuse or 130 if interrupted."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An artwork's title may have characters that the console's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    configure_console_logging()
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except (CycloptsError, GapgenError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return _EXIT_USAGE if isinstance(error, CycloptsError | UsageError) else _EXIT_FAILURE
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command to resume.", file=sys.stderr)
        return _EXIT_INTERRUPTED
