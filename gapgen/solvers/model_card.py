"""The model card of a trained solver, in the format of the Hugging Face Hub."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from gapgen import __version__
from gapgen.metrics.report import get_metric_title
from gapgen.solvers.learned import LearnedSolver
from gapgen.utils.local_paths import remove_local_directories
from gapgen.utils.plugins import is_builtin_class
from gapgen.utils.redaction import redact_urls_in_text
from gapgen.utils.text import escape_markdown
from gapgen.utils.training.history import MetricsRow
from gapgen.utils.training.model_files import CURVES_FILENAME

_FRONT_MATTER = {
    "library_name": "gapgen",
    "license": "other",
    "license_name": "terms-of-the-training-data",
    "tags": ["gapgen", "jigsaw-puzzle", "fragment-reassembly"],
}

_CARD_TEMPLATE = """\
---
{front_matter}---

# {name} puzzle solver

A neural network with {parameter_count:,} parameters that reassembles jigsaw puzzles of eroded \
fragments. It was trained with gapgen {version}.

## Usage

Replace `MODEL` with this directory, or with `USER/NAME` of its Hub repository.{solver_note}

```sh
gapgen solve DATASET {solver_option}--weights MODEL --out predictions.npz
gapgen evaluate DATASET predictions.npz
```

## Training

Training started from {initialisation}, and used {artwork_count:,} artworks of a train split. \
`training.json` has the complete settings. `artworks.npz` identifies the artworks, so that \
`gapgen solve` can warn about train-test contamination.

{settings_table}

## Validation

{validation}{curves}

## Licence

The terms of the training images, and of any initial weights or pretrained backbone, apply. \
gapgen's built-in shape models and shipped solvers derive from the RePAIR dataset (Tsesmelis et \
al., NeurIPS 2024), whose licence is reported to be non-commercial. Weights that were trained on \
those shapes, or fine-tuned from those solvers, may be subject to that restriction.
"""


def render_model_card(
    model: LearnedSolver,
    record: dict[str, Any],
    checkpoint_rows: Mapping[str, MetricsRow],
    has_curves: bool,
) -> str:
    """Return the text of a model's `README.md`.

    Args:
        model: The trained model.
        record: The content of `training.json`.
        checkpoint_rows: The validation metrics of each checkpoint, by its Markdown title.
        has_curves: Whether the model directory contains the figure of the training curves.
    """
    is_builtin = is_builtin_class(type(model))
    custom_solver_note = " Replace `MODULE:CLASS` with the solver's class, which is not included."
    return _CARD_TEMPLATE.format(
        front_matter=yaml.safe_dump(_FRONT_MATTER, sort_keys=False),
        name=escape_markdown(record["solver"]),
        parameter_count=sum(parameter.numel() for parameter in model.parameters()),
        version=__version__,
        solver_note="" if is_builtin else custom_solver_note,
        solver_option="" if is_builtin else "--solver MODULE:CLASS ",
        initialisation="a trained model" if "start_sha256" in record else "a new model",
        artwork_count=record["artworks"],
        settings_table=_format_settings(record),
        validation=_format_validation(record, checkpoint_rows),
        curves=f"\n\n![Training curves]({CURVES_FILENAME})" if has_curves else "",
    )


def _format_settings(record: dict[str, Any]) -> str:
    settings = {**record["training"], "seed": record["seed"], "mix": bool(record["mix"])}
    if "start_sha256" in record:  # The initial model determines the architecture.
        settings.pop("backbone", None)
        settings.pop("resolution", None)
    elif "backbone" in settings and Path(settings["backbone"]).is_dir():
        settings["backbone"] = "a local model"
    settings |= {f"Puzzles: {name}": value for name, value in (record["recipe"] or {}).items()}
    rows = [[_escape_value(name), _escape_value(value)] for name, value in settings.items()]
    return _format_table(["Setting", "Value"], rows)


def _format_validation(record: dict[str, Any], checkpoint_rows: Mapping[str, MetricsRow]) -> str:
    if not checkpoint_rows:
        return "This model was not validated."
    rows = checkpoint_rows.values()
    columns = dict.fromkeys(name for row in rows for name in row if name.startswith("val_"))
    table_rows = [["Step", *(f"{row['step']:,}" for row in rows)]]
    for column in columns:
        title = "Loss" if column == "val_loss" else get_metric_title(column.removeprefix("val_"))
        values = [f"{row[column]:.4g}" if column in row else "" for row in rows]
        table_rows.append([escape_markdown(title), *values])
    return (
        f"The validation set has {record['eval_puzzles']:,} puzzle(s) from the validation split. "
        "Scores are in percent unless they have a unit. They are for monitoring and model "
        "selection; report the scores of `gapgen evaluate` on a test split.\n\n"
        + _format_table(["Metric", *checkpoint_rows], table_rows)
    )


def _escape_value(value: object) -> str:
    return escape_markdown(remove_local_directories(redact_urls_in_text(str(value))))


def _format_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
