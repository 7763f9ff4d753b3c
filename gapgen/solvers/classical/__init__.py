"""Baseline solvers that need no training and do not import torch."""
