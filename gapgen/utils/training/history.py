"""The metrics of each training step, stored as a CSV file and as a TensorBoard log."""

import csv
import io
import math
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import scalar

from gapgen.utils.files import write_file
from gapgen.utils.training.model_files import METRICS_FILENAME, TENSORBOARD_DIRECTORY_NAME

# `SummaryWriter` would put the host name and the time into the filename of a publishable model.
_EVENTS_FILENAME = "events.out.tfevents.0.gapgen"

MetricsRow = dict[str, float]
"""`step`, `loss` unless the step was skipped, and any `val_*` metrics."""


class TrainingHistory:
    """One row for each completed step. The caller must call `close`.

    Args:
        model_directory: The directory of the files.
        completed_steps: The step of the restored checkpoint. Later rows are discarded.
    """

    def __init__(self, model_directory: Path, completed_steps: int) -> None:
        self.rows: list[MetricsRow] = []
        self._csv_path = model_directory / METRICS_FILENAME
        log_directory = model_directory / TENSORBOARD_DIRECTORY_NAME
        log_directory.mkdir(exist_ok=True)
        self._event_writer = RecordWriter(str(log_directory / _EVENTS_FILENAME))
        self._event_writer.write(Event(file_version="brain.Event:2").SerializeToString())
        for row in _read_rows(self._csv_path)[:completed_steps]:
            self.append_row(row)

    @property
    def validation_rows(self) -> list[MetricsRow]:
        return [row for row in self.rows if "val_loss" in row]

    def get_best_row(self) -> MetricsRow | None:
        """Return the first row with the lowest finite validation loss, if there is one."""
        finite_rows = [row for row in self.validation_rows if math.isfinite(row["val_loss"])]
        return min(finite_rows, key=lambda row: row["val_loss"], default=None)

    def append_row(self, row: MetricsRow) -> None:
        self.rows.append(row)
        for name, value in row.items():
            if name != "step":
                event = Event(step=int(row["step"]), summary=scalar(name, value))
                self._event_writer.write(event.SerializeToString())

    def write_logs(self) -> None:
        """Write all rows to both files."""
        column_names = dict.fromkeys(["step", "loss", *(name for row in self.rows for name in row)])
        text = io.StringIO()
        writer = csv.DictWriter(text, list(column_names), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows)
        write_file(self._csv_path, text.getvalue())
        self._event_writer.flush()

    def close(self) -> None:
        self._event_writer.close()


def _read_rows(path: Path) -> list[MetricsRow]:
    if not path.exists():
        return []
    return [
        {name: int(text) if name == "step" else float(text) for name, text in row.items() if text}
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    ]
