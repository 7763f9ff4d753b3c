"""The scorer and the reference solvers."""
