"""From labelled texts to a certified model, with no store and no HTTP. Start at `fitting.py`."""
