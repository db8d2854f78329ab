"""The process that `conversion` starts: from torch to a checked, quantized ONNX model."""

import json
import math
import shutil
import sys
from io import BytesIO
from pathlib import Path
from typing import Any

import onnx
import torch

from jev_runtime.core.vectors import same_encoder
from jev_runtime.engines.encoder.conversion import ABOUT, MODEL, TOKENIZER
from jev_runtime.engines.encoder.model import PROBE
from jev_runtime.engines.encoder.on_onnx import OnnxRuntime
from jev_runtime.engines.encoder.on_torch import TorchRuntime
from jev_runtime.engines.encoder.quantization import quantize
from jev_runtime.engines.encoder.windows import Window, windows

LEAST_COSINE = 0.99  # of any text's two vectors
SAMPLES = (
    "Yes",
    "WHY was my card declined at the ATM?",
    " Spaces, </s> [SEP] and\nlines ",
    "配達が遅れています",
    "The committee met twice in the spring, and agreed to delay the vote until autumn. " * 9,
)


class _Whole(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> Any:
        features = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return self.model(features)["sentence_embedding"]


def export(source: Path, prefix: str | None, folder: Path) -> None:
    reference = TorchRuntime(source, prefix, threads=1, device="cpu")
    if not math.isfinite(reference.limit):
        raise ValueError("it has no transformer")
    model: Any = reference.model.float()
    model[0].auto_model.set_attn_implementation("eager")
    sample, traced = model.preprocess([PROBE, PROBE])["input_ids"], BytesIO()
    options: dict[str, Any] = {"input_names": ["ids"], "opset_version": 17, "dynamo": False}
    options["dynamic_axes"] = {"ids": {0: "texts", 1: "tokens"}}
    torch.onnx.export(_Whole(model).eval(), (sample,), traced, **options)  # type: ignore[arg-type]
    graph = onnx.load_from_string(traced.getvalue())
    quantize(graph)
    # In a file of their own the weights are mapped, so replicas on one machine share them.
    onnx.save(graph, folder / MODEL, save_as_external_data=True, location="weights")
    shutil.copymode(folder / MODEL, folder / "weights")  # onnx leaves it to its owner alone
    model.tokenizer.backend_tokenizer.save(str(folder / TOKENIZER))
    (folder / ABOUT).write_text(json.dumps({"prefix": reference.prefix, "limit": reference.limit}))
    _check(OnnxRuntime(folder, threads=1), reference)


def _check(new: OnnxRuntime, reference: TorchRuntime) -> None:
    """What was learned on one runtime is served on the other, so they must agree."""
    probe = [Window(PROBE, 0)]
    agree = same_encoder(new.embed(probe)[0], reference.embed(probe)[0])
    for window in (w for text in SAMPLES for w in windows(text, new.count, new.limit)):
        agree &= float(new.embed([window])[0] @ reference.embed([window])[0]) >= LEAST_COSINE
    if not agree:
        raise ValueError("in eight bits its vectors are not the same")


def main() -> None:
    source, prefix, draft = json.loads(sys.argv[1])
    try:
        export(Path(source), prefix, Path(draft))
    except (OSError, MemoryError):  # these may pass
        raise
    except Exception as error:  # an exporter raises many kinds
        for file in Path(draft).iterdir():
            file.unlink()
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        Path(draft, ABOUT).write_text(json.dumps({"unfit": cause}))


if __name__ == "__main__":
    main()
