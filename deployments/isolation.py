"""The environment in which a local Ray and vLLM talk to nothing but this machine."""

import os
import secrets
import sys
import tempfile
from pathlib import Path

BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
HAPROXY_FILES = (
    "CONFIG_FILE_LOC",
    "SOCKET_PATH",
    "SERVER_STATE_FILE",
    "EXPORTER_SOCKET_PATH",
    "METRICS_SOCKET_PATH",
)


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Not in TMPDIR, which may be too long for the path of a socket."""
    return tempfile.TemporaryDirectory(prefix="jev-", dir="/tmp")


def local_environment(scratch: Path) -> dict[str, str]:
    """Must be in place before Ray is imported. `scratch` is an empty folder for this run."""
    return {
        "HOME": str(_stand_in_home(scratch / "home")),
        **_token_variable(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, binds Ray to loopback
        "RAY_USAGE_STATS_ENABLED": "0",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "DO_NOT_TRACK": "1",
        "RAY_DEDUP_LOGS": "0",  # it would fold request lines that differ only in numbers
        "RAY_worker_niceness": "0",  # at Ray's 15, any busy process would starve the ingress
        # On a busy machine Serve's 5 s would have it kill its proxy, and so fail the start.
        "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
        "TQDM_DELAY": "1",  # a model that is already cached shows no progress bar
        "RAY_metrics_report_interval_ms": "2000",
        # At Ray's own intervals, these timers take a sixth of a core while nothing happens.
        "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
        "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "1000",
        "RAY_DASHBOARD_AGENT_CHECK_PARENT_INTERVAL_S": "1",
        "LOG_NAME_UPDATE_INTERVAL_S": "2",
        # By default every run on a machine would write the same files.
        "RAY_SERVE_HAPROXY_SERVER_STATE_BASE": str(scratch),
        **{
            f"RAY_SERVE_HAPROXY_{name}": str(scratch / f"h{i}")
            for i, name in enumerate(HAPROXY_FILES)
        },
    }


def _stand_in_home(home: Path) -> Path:
    """The real home seen through links, plus one file.

    Even with usage reports off, Ray's dashboard asks the clouds' metadata addresses where it is
    running, unless it finds that file. A real one in the home would mislead other Ray commands.
    """
    home.mkdir()
    (Path.home() / ".cache").mkdir(parents=True, exist_ok=True)  # so that models outlive the run
    for entry in Path.home().iterdir():
        if entry.name not in (BOOTSTRAP_FILE, ".ray"):  # Ray refuses a link as its folder
            (home / entry.name).symlink_to(entry)
    (home / BOOTSTRAP_FILE).write_text("{}\n")
    return home


def _token_variable() -> dict[str, str]:
    """Keeps Ray's token in the real home, where `serve status` and its kin look for it."""
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        return {}
    token = Path.home() / ".ray" / "auth_token"
    if not token.exists():
        token.parent.mkdir(exist_ok=True)
        token.touch(mode=0o600)
        token.write_text(secrets.token_hex(32))
    return {"RAY_AUTH_TOKEN_PATH": str(token)}
