"""Sends our log lines to the replica's real output, which Ray shows and collects."""

import logging
import sys

from jev_runtime.api.exchange import request_log


def log_to_console() -> None:
    """In its fastest mode Serve swaps `sys.stdout` for a file that it flushes every 1000 lines."""
    request_log.handlers = [logging.StreamHandler(sys.__stdout__)]
    request_log.setLevel(logging.INFO)
    request_log.propagate = False
    for package in ("jev_runtime", "deployments"):
        logging.getLogger(package).handlers = [logging.StreamHandler(sys.__stderr__)]
