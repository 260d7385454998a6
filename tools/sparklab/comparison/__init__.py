"""The comparison of faro with stock that `tools/compare.py` runs."""
