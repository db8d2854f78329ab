"""Tasks: question sets that the service remembers, and learns to answer from labels."""
