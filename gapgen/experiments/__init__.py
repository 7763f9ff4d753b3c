"""Comparison tables, sweeps, figures, the browse page and the demo."""
