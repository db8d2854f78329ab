"""Converts an encoder for ONNX Runtime once, and keeps the result beside the downloaded models."""

import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import portalocker
from huggingface_hub import cached_assets_path

from jev_runtime.core.digests import digest_of

METHOD = 2  # raise it with any change to what `export` writes
ABOUT, MODEL, TOP, TOKENIZER = "about.json", "model.onnx", "top.onnx", "tokenizer.json"
logger = logging.getLogger(__name__)


def converted(source: Path, prefix: str | None) -> Path | None:
    """None if the model cannot be converted, or would not give the same vectors."""
    files = {path: path.stat() for path in sorted(source.resolve().rglob("*")) if path.is_file()}
    seen = [(str(path), status.st_size, status.st_mtime_ns) for path, status in files.items()]
    try:
        folder = cached_assets_path("jev-serve", "encoders") / digest_of([METHOD, prefix, seen])
        if not folder.exists():
            _convert(source, prefix, folder)
        cause = json.loads((folder / ABOUT).read_bytes()).get("unfit")
    except OSError as error:
        cause = str(error)
    if cause:
        logger.warning("The encoder runs on torch, which is slower: %s", cause)
    return None if cause else folder


def _convert(source: Path, prefix: str | None, folder: Path) -> None:
    """In a process of its own, which takes torch and gigabytes of memory away with it."""
    with folder.with_suffix(".lock").open("w") as lock:
        portalocker.lock(lock, portalocker.LOCK_EX)  # replicas start together
        if folder.exists():
            return
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            order = json.dumps([str(source), prefix, str(draft)])
            command = [sys.executable, "-m", f"{__package__}.export", order]
            if (ended := subprocess.run(command, capture_output=True, text=True)).returncode:
                last = ended.stderr.strip().rpartition("\n")[2]
                raise OSError(f"converting it failed: {last or ended.returncode}")
            draft.rename(folder)
