"""The config: its keys, how it is read, and the files that it names."""
