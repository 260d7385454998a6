"""The trials of `soak.py`."""
