"""Finds a model's files."""

from pathlib import Path

from jev_runtime.core.errors import BadSettings

MODEL_FILES = ["*.json", "*.safetensors", "*.model", "*.jinja", "*.txt"]


def model_folder(model: str, setting: str = "model") -> Path:
    """`model` is a folder, or a name on Hugging Face."""
    from huggingface_hub import snapshot_download

    if Path(model).is_dir():
        return Path(model)
    try:
        return Path(snapshot_download(model, allow_patterns=MODEL_FILES))
    except Exception as error:  # the hub, the network and the disk each raise their own kinds
        cause = str(error).strip().partition("\n")[0]
        raise BadSettings(f"args.{setting}: cannot fetch {model}: {cause}") from None
