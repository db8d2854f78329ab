"""Sends our warnings to the replica's real output, which Ray shows and collects."""

import logging
import sys


def log_to_console() -> None:
    """In its fastest mode Serve swaps `sys.stderr` for a file that it flushes every 1000 lines."""
    for package in ("jev_runtime", "deployments"):
        logging.getLogger(package).handlers = [logging.StreamHandler(sys.__stderr__)]
