"""Splits a Hugging Face encoder into the lower layers that tasks share, and a top to tune."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from jev_runtime.engines.encoder.top import MAX_BYTES, Weights, as_parameters, as_stored

# A tuned text goes through both the model's own top and its task's, so this is what tuning adds.
MOST_SHARE = 1 / 3


class CannotTune(ValueError):
    """The model has no layers that could be a top."""


class _Reached(Exception):
    pass


class _Given(nn.Module):
    """Stands in for every lower layer, and returns what they would have."""

    def __init__(self, layer: nn.Module, outputs: list[Any]) -> None:
        super().__init__()
        vars(self).update({k: v for k, v in vars(layer).items() if not k.startswith("_")})
        self._outputs = outputs

    def forward(self, *_: Any, **__: Any) -> Any:
        return self._outputs[-1]


class Split:
    """Not for two threads at once."""

    def __init__(self, model: Any) -> None:
        layers = _layers_of(model)
        count = int(len(layers) * MOST_SHARE + 0.5) or 1
        while count and _stored_bytes(layers[-count:]) > MAX_BYTES:
            count -= 1
        if not 0 < count < len(layers):
            raise CannotTune("its layers are too few or too large")
        self._model, self._lower, self.count = model, layers[:-count], count
        self._outputs: list[Any] = []
        self.top = self._copy_of_top()
        tuned = set(map(id, _layers_of(self.top).parameters()))
        self.parameters = {n: p for n, p in self.top.named_parameters() if id(p) in tuned}
        self._check()

    @contextmanager
    def watching(self, stop: bool = False) -> Iterator[list[Tensor]]:
        """Collects the lower layers' outputs while the model runs, and may end the run there."""
        found: list[Tensor] = []

        def note(_: Any, __: Any, output: Any) -> None:
            self._is_tuple = not isinstance(output, Tensor)
            found.append(output[0] if self._is_tuple else output)
            if stop:
                raise _Reached

        with self._lower[-1].register_forward_hook(note), suppress(_Reached):
            yield found

    def lower(self, ids: Tensor, mask: Tensor) -> Tensor:
        with torch.no_grad(), self.watching(stop=True) as found:
            self._model(input_ids=ids, attention_mask=mask)
        return found[0]

    def upper(self, hidden: Tensor, mask: Tensor, weights: Any = None) -> Tensor:
        """Each text's mean over its tokens. `weights` stand in for the top's own."""
        self._outputs[:] = [(hidden,) if self._is_tuple else hidden]
        inputs = {"input_ids": torch.zeros_like(mask), "attention_mask": mask}
        output = (
            torch.func.functional_call(self.top, weights, (), inputs)
            if weights
            else self.top(**inputs)
        )
        self._outputs.clear()
        return _mean(output[0], mask)

    def stored(self) -> Weights:
        return as_stored({n: p.detach().float().cpu().numpy() for n, p in self.parameters.items()})

    def tensors_of(self, stored: Weights) -> dict[str, Tensor]:
        found = as_parameters(stored)
        return {
            n: torch.tensor(found[n]).to(own).contiguous() for n, own in self.parameters.items()
        }

    def _copy_of_top(self) -> Any:
        words = self._model.get_input_embeddings()
        unused = nn.Embedding(1, words.embedding_dim).to(words.weight)
        replaced: dict[int, Any] = {
            id(layer): _Given(layer, self._outputs) for layer in self._lower
        }
        return copy.deepcopy(self._model, replaced | {id(words): unused})

    def _check(self) -> None:
        """Some architectures pass more between their layers than one tensor."""
        ids = torch.arange(5, 13, device=self._model.device)[None]
        mask = torch.ones_like(ids)
        try:
            with torch.no_grad():
                whole = _mean(self._model(input_ids=ids, attention_mask=mask)[0], mask)
                same = torch.allclose(self.upper(self.lower(ids, mask), mask), whole, atol=1e-2)
        except Exception:  # a model raises many kinds
            same = False
        if not same:
            raise CannotTune("its layers cannot be run apart")


def _layers_of(model: Any) -> Any:
    count = getattr(model.config, "num_hidden_layers", None)
    lists = (m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == count)
    if (layers := next(lists, None)) is None:
        raise CannotTune("it has no list of layers")
    return layers


def _stored_bytes(layers: nn.Module) -> int:
    """With room for the scales and the header."""
    return sum(200 + 4 * len(p) + (p.numel() if p.ndim == 2 else 0) for p in layers.parameters())


def _mean(hidden: Tensor, mask: Tensor) -> Tensor:
    return (hidden.float() * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
