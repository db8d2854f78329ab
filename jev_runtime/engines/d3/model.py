"""A d3 model in transformers, with concurrent callers' prompts in one batch."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from jev_runtime.core.answers import Usage
from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.errors import BadSettings
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.cores import usable_cores
from jev_runtime.engines.precision import choose_dtype
from jev_runtime.scheduling.batching import Batcher, by_length

READOUT = "readout.safetensors"


class D3Model:
    def __init__(
        self,
        folder: Path,
        reports: Reports,
        *,
        max_prompt_tokens: int,
        batch_tokens: int,
        dtype: str,
        threads: int | None,
    ) -> None:
        if not (folder / READOUT).exists():  # transformers would make one up
            raise BadSettings(f"args.model: {folder} has no {READOUT}")
        transformers.logging.disable_progress_bar()
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            model = transformers.AutoModelForDecision.from_pretrained(
                folder, dtype=choose_dtype(dtype, torch.float32)
            )
        except Exception as error:  # it raises many kinds
            cause = str(error).partition("\n")[0]
            raise BadSettings(f"args.model: cannot load {folder}: {cause}") from None
        # In float32: with bfloat16's two digits, close options would tie or swap.
        self._backbone, self._readout = model.model, model.proj.float()
        self.max_tokens = max_prompt_tokens
        self._threads = threads or usable_cores()
        self._batcher = Batcher(by_length(self._logits, len), batch_tokens, reports.batch_done)

    async def classify(
        self, prompts: Sequence[list[int]], cache_salt: str | None
    ) -> list[tuple[list[float], Usage]]:
        caller = object()
        found = await gather_or_cancel(self._batcher.submit(p, len(p), caller) for p in prompts)
        return [(row, Usage(len(p), 0, 1)) for row, p in zip(found, prompts, strict=True)]

    async def check_health(self) -> None:
        return

    def close(self) -> None:
        self._batcher.close()

    @torch.inference_mode()
    def _logits(self, prompts: list[list[int]]) -> list[list[float]]:
        torch.set_num_threads(self._threads)  # Ray starts its workers with one
        lengths = torch.tensor(list(map(len, prompts)))
        # Padding goes last, where the recurrent layers meet it only after the token that is read.
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, prompts)), batch_first=True)
        mask = (torch.arange(ids.shape[1]) < lengths[:, None]).long()
        states = self._backbone(input_ids=ids, attention_mask=mask, use_cache=False)
        last = states.last_hidden_state[range(len(prompts)), lengths - 1]
        return list(self._readout(last.float()).tolist())
