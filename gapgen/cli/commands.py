"""The commands: which API function each one calls, and how it prints the result."""

from collections.abc import Callable
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import gapgen
from gapgen.cli.adapter import Command
from gapgen.errors import UsageError
from gapgen.utils.progress import logger

_WordList = Annotated[list[str], Parameter(consume_multiple=True)]
_SCAN_ARGUMENTS = ("out", "weights", "seed", "device", "overwrite")


def _run_rebuild(**arguments: Any) -> int:
    result = gapgen.rebuild(**arguments)
    print(result)
    return 1 if result.differing_shards and not result.fixed_leak else 0


def _run_harvest(**arguments: Any) -> None:
    artwork_count = gapgen.harvest(**arguments)
    print(f"{artwork_count:,} artworks are ready in {gapgen.cache()}")


def _run_demo(**arguments: Any) -> int:
    result = gapgen.demo(**arguments)
    print(result)
    return 0 if result.report.passed else 1


def _run_validate(**arguments: Any) -> int:
    report = gapgen.validate(**arguments)
    print(report)
    return 0 if report.passed else 1


def _run_evaluate(json: bool = False, **arguments: Any) -> None:
    """Print the scores.

    Args:
        json: Print JSON instead of tables.
    """
    evaluation = gapgen.evaluate(**arguments)
    print(dumps(evaluation.to_dict(), indent=2) if json else evaluation)


def _run_solve(dataset: str, picture: str | None = None, **arguments: Any) -> None:
    """Call `solve` for a dataset, or `solve_scans` for any other directory.

    Args:
        dataset: A dataset's directory, USER/NAME on the Hub, or a directory with one scan of each
            fragment. For scans, --out is a .json file of poses and joins.
        picture: For scans, the image file in which to draw the assembly.
    """
    path = Path(dataset).expanduser()
    if path.exists() and not (path / "manifest.json").exists():
        if arguments.get("solver", "auto") not in ("auto", "mend"):
            raise UsageError(
                f"{dataset} is not a dataset, and scans of fragments require --solver mend, "
                f"got {arguments['solver']!r}."
            )
        scan_arguments = {name: arguments[name] for name in _SCAN_ARGUMENTS if name in arguments}
        print(gapgen.solve_scans(path, picture=picture, **scan_arguments))
        return
    if picture or "out" not in arguments:
        raise UsageError(
            "For a dataset, pass --out and no --picture. `gapgen show` draws the predictions."
        )
    puzzle_count = len(gapgen.solve(dataset, **arguments)["ids"])
    split = arguments.get("split", "test")
    print(f"Wrote {arguments['out']}, with predictions for {puzzle_count:,} {split} puzzles.")


def _run_train_solver(solver: str = "seam", **arguments: Any) -> None:
    print(gapgen.train_solver(solver, **arguments))


def _run_compare(
    results: list[str],
    format: Literal["text", "markdown", "latex", "csv"] = "text",
    metric: list[str] | None = None,
) -> None:
    """Print the comparison table.

    Args:
        results: Result files from `gapgen evaluate --out`.
        format: The table's format.
        metric: A metric such as pa or joins_right. Repeat for several. The default is aa, or q_pos
            for poses.
    """
    print(gapgen.compare(results, metrics=metric or ()).render(format), end="")


def _run_sweep(
    vary: _WordList,
    solver: _WordList | None = None,
    metric: list[str] | None = None,
    **arguments: Any,
) -> None:
    """Parse `vary`, and run the sweep.

    Args:
        vary: A setting and its values, such as erosion=0,2,4. Several give every combination.
        solver: Solver names, module:Class, or NAME=WEIGHTS with a model directory or USER/NAME on
            the Hub. The default is the shipped solver that suits the puzzles.
        metric: A metric to tabulate and plot. Repeat for several.
    """
    values_by_setting = {}
    for assignment in vary:
        setting, _, values = assignment.partition("=")
        if setting in values_by_setting:
            raise UsageError(f"--vary names {setting} twice. List all its values once.")
        values_by_setting[setting] = [value.strip() for value in values.split(",") if value.strip()]
    print(gapgen.sweep(values_by_setting, solver or "auto", metrics=metric or (), **arguments))


def _run_show(out: str = "puzzles.png", no_captions: bool = False, **arguments: Any) -> None:
    """Write the figure.

    Args:
        out: The image file to write: .png, .jpg, .webp or .pdf.
        no_captions: Omit all text.
    """
    gapgen.show(out=out, captions=not no_captions, **arguments)
    print(out)


def _run_train_shapes(out: str, **arguments: Any) -> None:
    def log_skipped_file(name: str, reason: str) -> None:
        logger.info(f"Skipped {name}: {reason}")

    result = gapgen.train_shapes(out=out, on_skip=log_skipped_file, **arguments)
    status = "Trained" if result.steps_run else "Already trained:"
    print(f"{status} {out}, the {result.recipe.model} model of {result.fragments:,} fragments.")
    print(f"Use it with: gapgen build --shapes {Path(out).absolute()}")


def _run_sample_shapes(out: str = "shapes.png", **arguments: Any) -> None:
    masks = gapgen.sample_shapes(out=out, **arguments)
    print(f"Wrote {len(masks):,} masks to {out}")


_COMMANDS = {
    "browse": Command("browse", ["dataset", "predictions"]),
    "build": Command("build"),
    "cache": Command("cache"),
    "compare": Command("compare", ["results"], ["more", "metrics"], _run_compare),
    "demo": Command("demo", handler=_run_demo),
    "evaluate": Command("evaluate", ["dataset", "predictions"], handler=_run_evaluate),
    "export": Command("export", ["dataset"]),
    "harvest": Command("harvest", handler=_run_harvest),
    "import": Command("import_dataset", ["source"]),
    "info": Command("info", ["dataset"]),
    "push": Command("push", ["dataset", "repo"]),
    "rebuild": Command("rebuild", ["dataset"], handler=_run_rebuild),
    "show": Command("show", ["dataset", "predictions"], ["captions"], _run_show),
    "solve": Command("solve", ["dataset"], handler=_run_solve),
    "solver_train": Command("train_solver", ["dataset"], handler=_run_train_solver),
    "sweep": Command("sweep", [], ["solvers", "metrics"], _run_sweep),
    "vae_sample": Command("sample_shapes", ["shapes"], handler=_run_sample_shapes),
    "vae_train": Command("train_shapes", ["fragments"], ["on_step", "on_skip"], _run_train_shapes),
    "validate": Command("validate", ["dataset"], handler=_run_validate),
}


def __getattr__(name: str) -> Callable[..., int | None]:
    """Create a command when cyclopts resolves it, so that only its own API module is imported."""
    if name not in _COMMANDS:
        raise AttributeError(name)
    return _COMMANDS[name].create_function()
