"""Finds a model's files, in a folder or on Hugging Face."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from jev_runtime.core.errors import BadSettings

MODEL_FILES = ["*.json", "*.safetensors", "*.model", "*.jinja", "*.txt"]
# Enough to tell what kind of model it is. `prompt.py` is only looked for, never run.
DESCRIBING_FILES = ["*config.json", "decision.json", "prompt.py"]
OLDER_WEIGHTS = ["*pytorch_model*.bin"]  # fetched only from a repository with no others
# Further copies of the weights, for other libraries or in another precision.
COPIES = [
    "consolidated*",
    "original/*",
    "metal/*",
    "onnx/*",
    "openvino/*",
    "*.[bf][fp][13][62][.-]*",
]
HUB_SECONDS = 5


@dataclass(frozen=True)
class Checkpoint:
    """A model as far as it can be known without its weights."""

    folder: Path  # holds at least the describing files
    weight_bytes: int = 0
    missing_bytes: int = 0  # still to be downloaded

    @cached_property
    def config(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / "config.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            raise BadSettings(f"args.model: {self.folder} has no readable config.json") from None

    def has(self, file: str) -> bool:
        return (self.folder / file).exists()


def model_folder(model: str, setting: str = "model", revision: str | None = None) -> Path:
    """`model` is a folder, or a name on Hugging Face."""
    from huggingface_hub import snapshot_download

    if Path(model).is_dir():
        return Path(model)
    with _fetching(model, setting):
        fetch: Any = partial(snapshot_download, model, revision=revision, ignore_patterns=COPIES)
        folder = Path(fetch(allow_patterns=MODEL_FILES + DESCRIBING_FILES))
        if not any(folder.rglob("*.safetensors")):
            fetch(allow_patterns=OLDER_WEIGHTS)
        return folder


def look_up(model: str, setting: str = "model", revision: str | None = None) -> Checkpoint:
    """Takes seconds. Where the hub gives no answer, an earlier download will do."""
    from huggingface_hub import model_info, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if Path(model).is_dir():
        return _on_disk(Path(model))
    fetch: Any = partial(snapshot_download, model, revision=revision, ignore_patterns=COPIES)
    with _fetching(model, setting), disable_progress_bars():
        try:
            model_info(model, revision=revision, timeout=HUB_SECONDS)
        except Exception as error:
            with suppress(OSError):
                folder = fetch(allow_patterns=MODEL_FILES, local_files_only=True)
                if (cached := _on_disk(Path(folder))).weight_bytes:
                    return cached
            raise error
        folder = fetch(allow_patterns=DESCRIBING_FILES)
        files = fetch(allow_patterns=MODEL_FILES, dry_run=True)
        if not any(file.filename.endswith(".safetensors") for file in files):
            files += fetch(allow_patterns=OLDER_WEIGHTS, dry_run=True)
    return Checkpoint(
        Path(folder),
        _weight_bytes({file.filename: file.file_size for file in files}),
        sum(file.file_size for file in files if file.will_download),
    )


def _on_disk(folder: Path) -> Checkpoint:
    files = (file for file in folder.rglob("*") if file.is_file())
    sizes = {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
    return Checkpoint(folder, _weight_bytes(sizes))


def _weight_bytes(sizes: Mapping[str, int]) -> int:
    """Of the one copy that is loaded."""
    copies = COPIES + ["model-*-of-*"] * ("model.safetensors" in sizes)
    names = [name for name in sizes if not any(fnmatchcase(name, copy) for copy in copies)]
    kinds = (
        [name for name in names if fnmatchcase(name, p)] for p in ("*.safetensors", *OLDER_WEIGHTS)
    )
    return sum(sizes[name] for name in next(filter(None, kinds), []))


@contextmanager
def _fetching(model: str, setting: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub, the network and the disk each raise their own kinds
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise BadSettings(
            f"args.{setting}: cannot fetch {model}: {cause}; check its name, "
            "set HF_TOKEN if it is gated, or name a folder that holds it"
        ) from None
