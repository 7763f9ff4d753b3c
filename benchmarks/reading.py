"""The throughput of one shuffled epoch through a DataLoader, on one core."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import datasets
import h5py
import torch
from torch.utils.data import DataLoader, Dataset

import gapgen
from benchmarks.harness import TableRow, print_table, time_call
from benchmarks.inputs import create_web_source

EPOCH_COUNT = 3


class Hdf5Puzzles(Dataset[torch.Tensor]):
    """The pieces of each puzzle in an exported HDF5 file."""

    def __init__(self, path: Path) -> None:
        self.puzzles = h5py.File(path)["puzzles"]

    def __len__(self) -> int:
        return len(self.puzzles)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.from_numpy(self.puzzles[index])


def measure_reader_throughput(scratch_directory: Path) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    source = create_web_source(scratch_directory, 300)
    _measure_puzzle_readers(source, scratch_directory)
    _measure_pair_readers(source, scratch_directory)


def _measure_puzzle_readers(source: Path, scratch_directory: Path) -> None:
    dataset_directory = gapgen.build(source=source, out=scratch_directory / "reading").path
    export_directory = scratch_directory / "reading-hdf5"
    gapgen.export(dataset_directory, export_directory, format="hdf5", split="train", gzip=True)
    cache_directory = scratch_directory / "datasets"
    splits = datasets.load_dataset(str(dataset_directory), cache_dir=str(cache_directory))

    reference_name = '`load_dataset(...).with_format("torch")`'
    readers = {
        reference_name: splits["train"].with_format("torch"),
        "`gapgen.StoredPuzzles`": gapgen.StoredPuzzles(dataset_directory),
        "`gapgen.EndlessPuzzles`, canvases cached": gapgen.EndlessPuzzles(source=source),
        "HDF5, gzip, one chunk per puzzle": Hdf5Puzzles(export_directory / "train/puzzles.h5"),
    }
    rates = {name: _measure_item_rate(reader) for name, reader in readers.items()}
    rows = ((name, rate, f"{rate / rates[reference_name]:.2f}x") for name, rate in rates.items())
    print_table("Reader", "Puzzles per second", "Relative to `load_dataset`", rows=rows)


def _measure_pair_readers(source: Path, scratch_directory: Path) -> None:
    def iterate_rows() -> Iterator[TableRow]:
        for cut in ("grid", "fracture"):
            dataset_directory = scratch_directory / f"pairs-{cut}"
            gapgen.build(source=source, out=dataset_directory, cut=cut, n=20)
            yield cut, _measure_item_rate(gapgen.PiecePairs(dataset_directory))

    print_table("`gapgen.PiecePairs`", "Pairs per second", rows=iterate_rows())


def _measure_item_rate(reader: Any) -> float:
    """Return the items per second in the fastest of `EPOCH_COUNT` epochs."""
    loader = DataLoader(reader, batch_size=8, shuffle=True)

    def read_epoch() -> None:
        for _batch in loader:
            pass

    return len(reader) / min(time_call(read_epoch) for _ in range(EPOCH_COUNT))
