"""The picture encoder: pixels in, rows for the language model out. Each target's package has its `encoder.py`."""
