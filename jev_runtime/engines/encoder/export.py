"""The process that `conversion` starts: from torch to a checked, quantized ONNX model."""

import json
import math
import shutil
import sys
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from jev_runtime.core.vectors import Array, same_encoder, unit
from jev_runtime.engines.encoder.conversion import ABOUT, MODEL, TOKENIZER, TOP
from jev_runtime.engines.encoder.layers import Split
from jev_runtime.engines.encoder.model import PROBE, Runtime
from jev_runtime.engines.encoder.on_onnx import OnnxRuntime
from jev_runtime.engines.encoder.on_torch import TorchRuntime
from jev_runtime.engines.encoder.quantization import quantize, quantize_top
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
    """It gives the lower layers' output too, if the model can be tuned."""

    def __init__(self, reference: TorchRuntime) -> None:
        super().__init__()
        self.model, self.split = reference.model, reference.split if reference.top_shapes else None

    def forward(self, ids: torch.Tensor) -> Any:
        features = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        watching: Any = self.split.watching() if self.split else nullcontext([])
        with watching as hidden:
            return self.model(features)["sentence_embedding"], *hidden


class _Top(torch.nn.Module):
    def __init__(self, split: Split) -> None:
        super().__init__()
        self.top, self.split = split.top, split

    def forward(self, hidden: torch.Tensor) -> Any:
        return self.split.upper(hidden, torch.ones_like(hidden[..., 0], dtype=torch.long))


def export(source: Path, prefix: str | None, folder: Path) -> None:
    reference = TorchRuntime(source, prefix, threads=1, device="cpu")
    if not math.isfinite(reference.limit):
        raise ValueError("it has no transformer")
    model: Any = reference.model.float()
    model[0].auto_model.set_attn_implementation("eager")
    sample = model.preprocess([PROBE, PROBE])["input_ids"]
    graph = _traced(_Whole(reference), "ids", sample)
    quantize(graph)
    # In a file of their own the weights are mapped, so replicas on one machine share them.
    onnx.save(graph, folder / MODEL, save_as_external_data=True, location="weights")
    shutil.copymode(folder / MODEL, folder / "weights")  # onnx leaves it to its owner alone
    if reference.top_shapes:
        (split := reference.split).top.float().set_attn_implementation("eager")
        hidden = split.lower(sample, torch.ones_like(sample))
        # These keep each weight apart, and under its own name.
        named = {"do_constant_folding": False, "keep_initializers_as_inputs": True}
        graph = _traced(_Top(split), "hidden", hidden, **named)
        quantize_top(graph, split.parameters)
        onnx.save(graph, folder / TOP)
    model.tokenizer.backend_tokenizer.save(str(folder / TOKENIZER))
    about = {"prefix": reference.prefix, "limit": reference.limit, "top": reference.top_shapes}
    (folder / ABOUT).write_text(json.dumps(about))
    _check(OnnxRuntime(folder, threads=1), reference)


def _traced(module: torch.nn.Module, name: str, sample: torch.Tensor, **options: Any) -> Any:
    traced = BytesIO()
    options |= {"input_names": [name], "opset_version": 17, "dynamo": False}
    options["dynamic_axes"] = {name: {0: "texts", 1: "tokens"}}
    torch.onnx.export(module.eval(), (sample,), traced, **options)  # type: ignore[arg-type]
    return onnx.load_from_string(traced.getvalue())


def _check(new: OnnxRuntime, reference: TorchRuntime) -> None:
    """What was learned on one runtime is served on the other, so they must agree."""
    probe = [Window(PROBE, new.ids(PROBE))]
    agree = same_encoder(new.embed(probe)[0], reference.embed(probe)[0])
    samples = [w for text in SAMPLES for w in windows(text, new.ids, new.limit)]

    def parts(runtime: Runtime) -> Array:
        """Each sample's vector, and then its vector from a top that has not been tuned."""
        top = runtime.load(reference.split.stored())[0] if reference.top_shapes else None
        return np.array([runtime.embed([sample._replace(top=top)])[0] for sample in samples])

    width = len(new.embed(probe)[0])
    for one, other in zip(*(np.hsplit(parts(r), [width]) for r in (new, reference)), strict=True):
        agree &= not one.size or (unit(one) * unit(other)).sum(axis=1).min() >= LEAST_COSINE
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
