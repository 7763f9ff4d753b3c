"""Export to the HDF5 layout of the GAP paper, and to directories of PNG files."""
