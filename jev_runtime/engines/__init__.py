"""Engines turn questions into probabilities. Only an engine replica imports their models."""
