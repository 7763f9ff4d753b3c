"""The benchmarks behind the figures in the docs. Most read real data from GAPGEN_DATA."""
