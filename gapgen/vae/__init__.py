"""Shape models: training, mask sampling and the shipped weights."""
