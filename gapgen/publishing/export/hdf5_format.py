"""The filenames and keys of the GAP authors' HDF5 layout, and the optional h5py import."""

from types import ModuleType

from gapgen.errors import GapgenError

SPLIT_DIRECTORY_NAMES = {"train": "train", "validation": "val", "test": "test"}
PUZZLES_FILENAME = "puzzles.h5"
PUZZLES_KEY = "puzzles"
LABELS_FILENAME = "labels_indices.h5"
LABELS_KEY = "labels"
COORDINATES_FILENAME = "labels_coordinates.h5"
METADATA_FILENAME = "metadata.json"
INDEX_FILENAME = "puzzles.csv"
"""Lists each row's ID, artwork and metadata. gapgen adds it to the authors' layout."""
GRID_INDEX_COLUMNS = ("scale", "blank")
"""The last columns of a grid dataset's index. They cannot be derived from the pieces."""


def import_h5py() -> ModuleType:
    """Return the h5py module, or raise `GapgenError` with the command that installs it."""
    try:
        import h5py
    except ImportError:
        raise GapgenError('HDF5 files need h5py: pip install "gapgen[hdf5]"') from None
    return h5py
