"""Import of RePAIR puzzles, GAP HDF5 files and PNG exports."""
