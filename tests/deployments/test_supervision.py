"""With a stand-in for the service. The real ones in other tests get the same signal."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.serving import ROOT, wait_until

PROGRAM = """
import os, pathlib, signal, subprocess, sys, time
from deployments.supervision import supervise
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
supervise(scratch := pathlib.Path(sys.argv[1]))
part = subprocess.Popen(["sleep", "60"])
proxy = subprocess.Popen([scratch / "haproxy", "60"], start_new_session=True)
try:
    print(os.getpid(), part.pid, proxy.pid, flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    print("drained" if part.poll() is None else "cut off", flush=True)
    part.kill(), proxy.kill()
"""


@pytest.fixture
def launched(tmp_path):
    shutil.copy(shutil.which("sleep"), tmp_path / "haproxy")
    options = {"cwd": ROOT, "stdout": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen([sys.executable, "-c", PROGRAM, tmp_path], **options) as launcher:
        yield launcher, *(psutil.Process(int(pid)) for pid in launcher.stdout.readline().split())


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_to_the_group_stops_the_service_in_order(launched, stop):
    os.killpg((launcher := launched[0]).pid, stop)
    assert launcher.stdout.readline() == "drained\n"


def test_haproxy_does_not_outlive_a_crash(launched):
    launcher, service, part, proxy = launched
    service.kill()
    part.kill()
    assert launcher.wait(30) == 128 + signal.SIGKILL
    wait_until(lambda: not proxy.is_running() or proxy.status() == psutil.STATUS_ZOMBIE, 10)
