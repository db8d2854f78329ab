"""One decision by a large model: plan, read, re-read, escalate. Start at `decide.py`."""
