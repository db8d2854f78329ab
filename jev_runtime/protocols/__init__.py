"""Wire formats. Each adapter turns its format into domain types and back, and nothing else."""
