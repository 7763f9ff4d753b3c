"""The parts of `train_solver` that need torch: resolving the solver, and running the loop."""

import json
import math
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import loky
import torch

from gapgen.errors import GapgenError, UsageError
from gapgen.solvers.batch_loader import BatchLoader
from gapgen.solvers.batches import BatchSource, DatasetBatches
from gapgen.solvers.contamination import count_training_artworks, record_training_artworks
from gapgen.solvers.interface import BUILTIN_SOLVERS
from gapgen.solvers.learned import LearnedSolver
from gapgen.solvers.monitor import SolverMonitor
from gapgen.solvers.settings import ARCHITECTURE_SETTINGS, TrainingSettings
from gapgen.solvers.validator import Validator, get_default_interval, get_default_puzzle_count
from gapgen.utils.hashing import RandomStreams, hash_file, hash_values
from gapgen.utils.plugins import (
    hash_builtin_code,
    hash_model_class,
    is_builtin_class,
    resolve_plugin,
)
from gapgen.utils.progress import logger
from gapgen.utils.settings import validate_settings
from gapgen.utils.training.checkpoints import CheckpointStore
from gapgen.utils.training.devices import enable_autocast, fork_torch_rng
from gapgen.utils.training.distributed import ProcessGroup
from gapgen.utils.training.loop import Trainer
from gapgen.utils.training.model_files import CONFIG_FILENAME, WEIGHTS_FILENAME
from gapgen.utils.training.records import describe_record_changes

_MAX_DEFAULT_WORKERS = 8
_MAX_GRADIENT_NORM = 1


def resolve_solver_class(solver: str | type) -> type[LearnedSolver]:
    """Return the class that `solver` names, or raise `UsageError` if it is not trainable."""
    solver_class = resolve_plugin("solver", solver, BUILTIN_SOLVERS)
    if not (isinstance(solver_class, type) and issubclass(solver_class, LearnedSolver)):
        raise UsageError(
            f"solver={solver!r} is not trainable. "
            "Use seam, mend, puzzleflow or a subclass of gapgen.LearnedSolver."
        )
    return solver_class


def resolve_settings(
    solver_class: type[LearnedSolver], overrides: dict[str, Any]
) -> TrainingSettings:
    """Return the defaults of `LearnedSolver`, updated by those of the class and by `overrides`."""
    defaults = solver_class.defaults.model_dump(exclude_none=True)
    if unsupported_names := (overrides.keys() & ARCHITECTURE_SETTINGS) - defaults.keys():
        raise UsageError(
            f"{solver_class.__name__} does not support {' or '.join(sorted(unsupported_names))}."
        )
    if "steps" in overrides and "epochs" in overrides:
        raise UsageError(
            "steps and epochs are mutually exclusive, "
            f"got steps={overrides['steps']!r} and epochs={overrides['epochs']!r}."
        )
    if "epochs" in overrides:
        defaults.pop("steps", None)
    base_defaults = LearnedSolver.defaults.model_dump()
    return validate_settings(TrainingSettings, base_defaults | defaults | overrides)


@dataclass(frozen=True)
class TrainingRun:
    """All the inputs that determine a trained model."""

    solver_class: type[LearnedSolver]
    settings: TrainingSettings
    batches: BatchSource
    is_mixed: bool
    """Whether `batches` applies the recipe overrides in `solver_class.mix`."""
    seed: int
    """The seed of the model's random initialisation."""
    device: torch.device
    initial_model_directory: Path | None
    """The model to fine-tune, if any."""
    validation_batches: BatchSource | None
    """The validation split, or None to train without validation."""
    eval_every: int | None
    eval_puzzles: int | None
    processes: ProcessGroup

    @property
    def batch_size(self) -> int:
        return self.settings.batch or 1

    @property
    def step_count(self) -> int:
        if self.settings.steps:
            return self.settings.steps
        epoch_count = self.settings.epochs or 1
        return math.ceil(epoch_count * self.batches.epoch_size / self.batch_size)

    @cached_property
    def validator(self) -> Validator | None:
        batches = self.validation_batches
        if batches is None:
            return None
        interval = self.eval_every or get_default_interval(self.step_count)
        training_puzzle_count = self.step_count * self.batch_size
        puzzle_count = self.eval_puzzles or get_default_puzzle_count(training_puzzle_count)
        if isinstance(batches, DatasetBatches):
            puzzle_count = min(puzzle_count, batches.epoch_size)
        return Validator(batches, interval, puzzle_count, self.batch_size)

    def train_model(self, output_directory: Path, workers: int | None) -> tuple[int, float]:
        """Run the steps that remain for `output_directory`; return their count and CPU seconds."""
        if self.batch_size < self.processes.size:
            raise UsageError(
                f"batch must be at least the number of processes ({self.processes.size}), which "
                f"share each batch, got batch={self.batch_size}."
            )
        initial_model = None
        if self.initial_model_directory:
            initial_model = self.solver_class.load(self.initial_model_directory, str(self.device))
        record = self._create_record()
        main_record = self.processes.run_on_main(lambda: json.loads(json.dumps(record)))
        if changes := describe_record_changes(main_record, record):
            raise GapgenError(
                f"Rank {self.processes.rank} has other inputs than rank 0: {'; '.join(changes)}."
            )
        checkpoints = CheckpointStore.from_output(output_directory)
        if self.processes.run_on_main(lambda: checkpoints.is_finished(record)):
            return 0, 0.0

        self._warn_about_contaminated_validation()
        start_time = time.process_time()
        with fork_torch_rng(self.device, self.seed), self._create_loader(workers) as loader:
            model = initial_model or self.solver_class.untrained(self.batches.spec, self.settings)
            trainer = self._create_trainer(model.to(self.device), loader, record)
            steps_run = trainer.run_training(checkpoints, record)
        return steps_run, time.process_time() - start_time

    def _create_loader(self, workers: int | None) -> BatchLoader:
        if workers is None and self.device.type != "cpu":
            workers = min(loky.cpu_count() // self.processes.size, _MAX_DEFAULT_WORKERS)
        share = self.processes.get_batch_share(self.batch_size)
        return BatchLoader(self.batches, self.step_count, self.batch_size, share, workers or 1)

    def _warn_about_contaminated_validation(self) -> None:
        if not (self.initial_model_directory and self.validation_batches):
            return
        artworks = self.validation_batches.artworks
        if overlap_count := count_training_artworks(self.initial_model_directory, artworks):
            logger.warning(
                f"The initial weights were trained on {overlap_count:,} of the {len(artworks):,} "
                "validation artworks, so the validation scores will be too high."
            )

    def _write_training_artworks(self, model_directory: Path) -> None:
        record_training_artworks(
            model_directory,
            self.batches.artworks,
            self.batches.load_fingerprints(),
            self.initial_model_directory,
        )

    def _create_record(self) -> dict[str, Any]:
        """Return the content of `training.json`. Only a run with an equal record can be resumed."""
        settings = self.settings.model_dump(exclude_none=True, exclude={"epochs"})
        if settings.get("network_size") == "base":  # Records without this key have this size.
            del settings["network_size"]
        record = {
            "solver": self.solver_class.__name__,
            "training": settings | {"steps": self.step_count},
            "recipe": self.batches.provenance,
            "mix": list(self.solver_class.mix) if self.is_mixed else False,
            "artworks": len(self.batches.artworks),
            "puzzles_sha256": self.batches.content_hash,
            "seed": self.seed,
            "builtin_code_sha256": hash_builtin_code(self.solver_class),
        }
        record["eval_every"] = self.validator.interval if self.validator else 0
        if self.validator:
            record["eval_puzzles"] = self.validator.puzzle_count
            record["validation_sha256"] = self.validator.batches.content_hash
        if self.processes.size > 1:
            record["process_count"] = self.processes.size
        code_hashes = dict(self.batches.plugin_hashes)
        if not is_builtin_class(self.solver_class):
            code_hashes["solver"] = hash_model_class(self.solver_class)
        if code_hashes:
            record["code_sha256"] = code_hashes
        if self.batches.shapes_hash:
            record["shapes_sha256"] = self.batches.shapes_hash
        if self.initial_model_directory:
            record["start_sha256"] = hash_file(self.initial_model_directory / WEIGHTS_FILENAME)
            record["start_config_sha256"] = hash_file(
                self.initial_model_directory / CONFIG_FILENAME
            )
        elif self.settings.backbone and Path(self.settings.backbone).is_dir():
            paths = sorted(Path(self.settings.backbone).iterdir())
            record["backbone_sha256"] = hash_values(
                [hash_file(path) for path in paths if path.is_file()]
            )
        return record

    def _create_trainer(
        self, model: LearnedSolver, loader: BatchLoader, record: dict[str, Any]
    ) -> Trainer:
        # With these weights, the sum of the ranks' mean losses is the mean loss of the batch.
        loss_weight = len(self.processes.get_batch_share(self.batch_size)) / self.batch_size

        def compute_loss(step: int) -> torch.Tensor:
            puzzles = loader.load_batch(step)
            # A seed for each step makes a resumed run identical to an uninterrupted one.
            step_rng = RandomStreams(0, self.batches.content_hash)(f"step {step}")
            torch.manual_seed(step_rng.integers(2**62) + self.processes.rank)
            with enable_autocast(model.device):
                return model.loss(puzzles) * loss_weight

        def compute_learning_rate(step: int) -> float:
            peak_rate = self.settings.learning_rate or 0
            return peak_rate * model.schedule((step + 0.5) / self.step_count)

        optimiser = model.train().optimiser(self.settings.weight_decay or 0)
        monitor = None
        if self.processes.is_main:
            monitor = SolverMonitor(model, record, self.validator, self._write_training_artworks)
        return Trainer(
            model,
            optimiser,
            self.step_count,
            compute_loss,
            compute_learning_rate,
            _MAX_GRADIENT_NORM,
            monitor=monitor,
            processes=self.processes,
        )
