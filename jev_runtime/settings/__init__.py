"""The config: its keys, how it is read, and the files that it names."""

from jev_runtime import aliases

__getattr__ = aliases.getter(__name__)
