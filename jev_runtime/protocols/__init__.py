"""One module a wire format: wire to domain types and back, and nothing else."""
