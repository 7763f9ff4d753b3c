"""Dataset validation: integrity checks, shortcut probes, shape statistics and content counts."""
