"""The steps of `package.py`."""
