"""Keeps the terminal's signals from Ray's processes, and clears up after them.

A signal to the whole process group would kill Ray outright, with requests in flight, and leave
HAProxy on the port. So the service runs in a session of its own, and is told to stop.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def supervise(scratch: Path) -> None:
    """Returns only in a child process. The parent exits when that does, with its status."""
    reader, writer = os.pipe()
    if child := os.fork():
        _forward_signals(child)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        _end_haproxy(scratch)
        sys.exit(status if status >= 0 else 128 - status)
    os.setsid()
    os.close(writer)
    threading.Thread(target=_stop_with_parent, args=[reader], daemon=True).start()


def _forward_signals(child: int) -> None:
    told = False

    def forward(number: int, _: object) -> None:
        """Only a second Ctrl-C means "at once". A shell and `make` each pass the others on."""
        nonlocal told
        if number == signal.SIGINT or not told:
            told = True
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGINT)

    for stop in STOP_SIGNALS:
        if stop == signal.SIGINT or signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, forward)


def _stop_with_parent(reader: int) -> None:
    os.read(reader, 1)  # the pipe closes when the parent dies, even of SIGKILL
    os.kill(os.getpid(), signal.SIGINT)


def _end_haproxy(scratch: Path) -> None:
    """It outlives a Ray that crashed. Ours is the one whose config is in this run's folder."""
    for process in psutil.process_iter(["name", "cmdline"]):
        arguments = process.info["cmdline"] or ()
        if process.info["name"] == "haproxy" and any(f"{scratch}/" in one for one in arguments):
            with suppress(psutil.Error):
                process.kill()
                process.wait(5)
