"""The training loop, checkpoints and device selection, shared by shape models and solvers."""
