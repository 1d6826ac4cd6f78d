"""Leave-one-out cross-validation. Start reading at `estimate.py`."""
