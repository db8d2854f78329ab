"""The encoder: a sentence-transformers model that turns a text into a vector."""
