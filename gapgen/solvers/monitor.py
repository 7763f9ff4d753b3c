"""The outputs of solver training other than the final weights: metrics, best model and card."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gapgen.solvers.contamination import TRAINING_ARTWORKS_FILENAME
from gapgen.solvers.learned import LearnedSolver
from gapgen.solvers.model_card import render_model_card
from gapgen.solvers.validator import Validator
from gapgen.utils.files import write_file
from gapgen.utils.progress import logger
from gapgen.utils.training.checkpoints import write_model
from gapgen.utils.training.history import MetricsRow, TrainingHistory
from gapgen.utils.training.model_files import (
    BEST_MODEL_DIRECTORY_NAME,
    CURVES_FILENAME,
    MODEL_CARD_FILENAME,
    TRAINING_RECORD_FILENAME,
)

_MIN_PLOTTED_STEPS = 10  # A shorter run is plotted only if it has several validations.


class SolverMonitor:
    """The `TrainingMonitor` of a solver.

    Args:
        model: The model that is being trained.
        record: The content of `training.json`.
        validator: The validation set, or None to record only the training loss.
        write_training_artworks: Writes the list of training artworks into a model directory.
    """

    _directory: Path
    _history: TrainingHistory

    def __init__(
        self,
        model: LearnedSolver,
        record: dict[str, Any],
        validator: Validator | None,
        write_training_artworks: Callable[[Path], None],
    ) -> None:
        self._model = model
        self._record = record
        self._step_count = record["training"]["steps"]
        self._validator = validator
        self._write_training_artworks = write_training_artworks

    def start_run(self, model_directory: Path, completed_steps: int) -> None:
        self._write_training_artworks(model_directory)
        self._directory = model_directory
        self._history = TrainingHistory(model_directory, completed_steps)

    def record_step(self, completed_steps: int, loss: float | None) -> bool:
        row: MetricsRow = {"step": completed_steps}
        if loss is not None:
            row["loss"] = loss
        is_last_step = completed_steps == self._step_count
        if not self._validator or (completed_steps % self._validator.interval and not is_last_step):
            self._history.append_row(row)
            return False

        metrics = self._validator.validate_model(self._model)
        summary = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        logger.info(f"Step {completed_steps:,}: {summary}")
        row |= metrics
        self._history.append_row(row)
        if self._history.get_best_row() is row:
            self._write_best_model(row)
        # The checkpoint keeps the restored history consistent with the best model.
        return not is_last_step

    def write_logs(self) -> None:
        self._history.write_logs()

    def finish_run(self) -> None:
        history = self._history
        history.write_logs()
        history.close()
        has_curves = len(history.rows) >= _MIN_PLOTTED_STEPS or len(history.validation_rows) > 1
        if has_curves:
            from gapgen.solvers.training_curves import draw_curves  # Matplotlib imports slowly.

            write_file(self._directory / CURVES_FILENAME, draw_curves(history))
        checkpoint_rows = {}
        if self._validator:
            checkpoint_rows["These weights"] = history.rows[-1]
        if best_row := history.get_best_row():
            checkpoint_rows[f"`{BEST_MODEL_DIRECTORY_NAME}/` (lowest loss)"] = best_row
        card = render_model_card(self._model, self._record, checkpoint_rows, has_curves)
        write_file(self._directory / MODEL_CARD_FILENAME, card)

    def close(self) -> None:
        self._history.close()

    def _write_best_model(self, row: MetricsRow) -> None:
        best_directory = self._directory / BEST_MODEL_DIRECTORY_NAME
        write_model(best_directory, self._model)
        for filename in (TRAINING_RECORD_FILENAME, TRAINING_ARTWORKS_FILENAME):
            shutil.copyfile(self._directory / filename, best_directory / filename)
        card = render_model_card(
            self._model, self._record, {"These weights": row}, has_curves=False
        )
        write_file(best_directory / MODEL_CARD_FILENAME, card)
