"""T5's forward pass, cut down to what a read needs. The tests hold it to transformers.

It differs in two ways that save work. Prompts lie end to end, without padding. And the decoder,
which has two tokens, brings its queries to the encoder's states in place of projecting them all.
"""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from jev_runtime.engines.download import OLDER_WEIGHTS
from jev_runtime.engines.precision import Int8Linear

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gated-gelu": lambda x: F.gelu(x, approximate="tanh"),
}


class T5Network:
    def __init__(self, folder: Path, dtype: torch.dtype) -> None:
        """Raises ValueError for a model of another kind. `dtype` is for the large products only."""
        config = json.loads((folder / "config.json").read_text())
        if (kind := config.get("model_type")) != "t5":
            raise ValueError(f"the cpu engine reads T5 and d3 models, not {kind}")
        files = sorted(folder.glob("*.safetensors")) or sorted(folder.glob(*OLDER_WEIGHTS))
        feed_forward = config.get("feed_forward_proj", "relu")
        if not files or feed_forward not in _ACTIVATIONS:
            raise ValueError("the cpu engine needs weights, and relu or gated-gelu")
        stored = {name: weight for file in files for name, weight in _load(file).items()}
        self._int8: dict[str, Int8Linear] = {}
        if dtype == torch.int8:  # for the encoder. The decoder has too few tokens to gain by it
            dtype = torch.float32
            for name in [n for n in stored if _is_product(n) and n.startswith("encoder")]:
                self._int8[name.removesuffix(".weight")] = Int8Linear(stored.pop(name).float())
        # One tensor that stayed in the mapped file would keep all of the file in memory.
        copy = any(weight.dtype != dtype for name, weight in stored.items() if _is_product(name))
        copy |= bool(self._int8)
        self._weights = {
            name.removesuffix(".weight"): weight.to(
                dtype if _is_product(name) else torch.float32, copy=copy
            )
            for name, weight in stored.items()
            if "embed_tokens" not in name
        }
        self._dtype, self._activation = dtype, _ACTIVATIONS[feed_forward]
        self._gated = feed_forward.startswith("gated")
        self._heads, self._epsilon = config["num_heads"], config.get("layer_norm_epsilon", 1e-6)
        self._far = config.get("relative_attention_max_distance", 128)
        self._encoder_layers = config["num_layers"]
        self._decoder_layers = config.get("num_decoder_layers") or config["num_layers"]
        tied = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
        self._output_scale = config["d_model"] ** -0.5 if tied else 1.0
        self.start_id: int = config.get("decoder_start_token_id", 0)

    def logits(self, prompts: Sequence[list[int]], reply: list[int], slots: list[int]) -> Tensor:
        """For each prompt, the logits that follow its slot's token of the shared `reply`."""
        states = self._decode(self._encode(prompts), reply[: max(slots) + 1])
        # In float32: with bfloat16's two digits, close options would tie or swap.
        head = self._weights.get("lm_head", self._weights["shared"])
        return F.linear(states[range(len(prompts)), slots].float() * self._output_scale, head)

    def _encode(self, prompts: Sequence[list[int]]) -> Sequence[Tensor]:
        lengths = list(map(len, prompts))
        x = self._weights["shared"][torch.tensor([id_ for prompt in prompts for id_ in prompt])]
        bias = self._position_bias("encoder", max(lengths))
        for index in range(self._encoder_layers):
            layer = f"encoder.block.{index}.layer"
            parts = (part.split(lengths) for part in self._queries_keys_values(x, f"{layer}.0"))
            mixed = [
                self._attend(q[None], k[None], v[None], bias)[0]
                for q, k, v in zip(*parts, strict=True)
            ]
            x += self._linear(torch.cat(mixed), f"{layer}.0.SelfAttention.o")
            x += self._feed_forward(x, f"{layer}.1")
        return torch.split(self._norm(x, "encoder.final_layer_norm"), lengths)

    def _decode(self, encoded: Sequence[Tensor], reply: list[int]) -> Tensor:
        memory = torch.nn.utils.rnn.pad_sequence(list(encoded), batch_first=True)
        padding = torch.arange(memory.shape[1]) >= torch.tensor([[len(e)] for e in encoded])
        x = self._weights["shared"][torch.tensor([reply] * len(encoded))]
        bias = self._position_bias("decoder", len(reply))
        for index in range(self._decoder_layers):
            layer = f"decoder.block.{index}.layer"
            mixed = self._attend(*self._queries_keys_values(x, f"{layer}.0"), bias=bias)
            x += self._linear(mixed, f"{layer}.0.SelfAttention.o")
            x += self._look_back(x, f"{layer}.1", memory, padding)
            x += self._feed_forward(x, f"{layer}.2")
        return self._norm(x, "decoder.final_layer_norm")

    def _look_back(self, x: Tensor, layer: str, memory: Tensor, padding: Tensor) -> Tensor:
        name = f"{layer}.EncDecAttention"
        keys, values = (self._weights[f"{name}.{p}"].unflatten(0, (self._heads, -1)) for p in "kv")
        queries = self._linear(self._norm(x, f"{layer}.layer_norm"), f"{name}.q")
        # b: prompt, r: reply token, h: head, k: head width, d: model width, t: prompt token
        probes = torch.einsum("brhk,hkd->brhd", queries.unflatten(-1, (self._heads, -1)), keys)
        scores = torch.einsum("brhd,btd->brht", probes, memory)
        shares = scores.masked_fill(padding[:, None, None], -math.inf).softmax(-1)
        seen = torch.einsum("brht,btd->brhd", shares, memory)
        return self._linear(torch.einsum("brhd,hkd->brhk", seen, values).flatten(2), f"{name}.o")

    def _queries_keys_values(self, x: Tensor, layer: str) -> tuple[Tensor, Tensor, Tensor]:
        normed = self._norm(x, f"{layer}.layer_norm")
        q, k, v = (self._linear(normed, f"{layer}.SelfAttention.{part}") for part in "qkv")
        return q, k, v

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        length = q.shape[1]
        q, k, v = (part.unflatten(-1, (self._heads, -1)).transpose(1, 2) for part in (q, k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, bias[..., :length, :length], scale=1.0)
        return mixed.transpose(1, 2).flatten(2)

    def _feed_forward(self, x: Tensor, layer: str) -> Tensor:
        normed, name = self._norm(x, f"{layer}.layer_norm"), f"{layer}.DenseReluDense"
        hidden = self._activation(self._linear(normed, f"{name}.{'wi_0' if self._gated else 'wi'}"))
        if self._gated:
            hidden *= self._linear(normed, f"{name}.wi_1")
        return self._linear(hidden, f"{name}.wo")

    def _position_bias(self, stack: str, length: int) -> Tensor:
        """Near distances have a bucket each, and far ones share buckets on a log scale."""
        table = self._weights[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"]
        ahead = torch.arange(1 - length, length)
        buckets = len(table) // 2 if stack == "encoder" else len(table)
        near, distance = buckets // 2, ahead.abs()
        scale = (distance.clamp(min=near) / near).log() / math.log(self._far / near)
        far = (near + (scale * (buckets - near)).long()).clamp(max=buckets - 1)
        bucket = torch.where(distance < near, distance, far)
        if stack == "encoder":
            by_offset = table[bucket + buckets * (ahead > 0)].T
        else:
            by_offset = table[bucket].T.masked_fill(ahead > 0, -math.inf)
        return (
            by_offset.to(self._dtype).contiguous().unfold(1, length, 1).flip(1).contiguous()[None]
        )

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], self._weights[name], self._epsilon).to(self._dtype)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return self._int8[name](x) if name in self._int8 else F.linear(x, self._weights[name])


def _load(file: Path) -> dict[str, Tensor]:
    try:
        return dict(torch.load(file, "cpu", weights_only=True))
    except Exception as error:  # each format raises its own kinds
        raise ValueError(f"{file.name} is damaged, or holds more than weights") from error


def _is_product(name: str) -> bool:
    return ".block." in name and "layer_norm" not in name and "bias" not in name
