"""A vLLM worker for machines without a GPU.

vLLM's wheel has a CPU back end but not its compiled kernels, so plain PyTorch stands in for
attention and the experts. The scheduler, prefix cache, model and sampler are vLLM's own.
"""

import json
import os

import vllm.v1.worker.cpu.shm  # noqa: F401 (patches what the next imports use)

# isort: split
import torch
from vllm import _cpu_ops
from vllm.model_executor.layers import utils as layer_utils
from vllm.model_executor.layers.fused_moe.experts import cpu_moe
from vllm.v1.worker.cpu_worker import CPUWorker


class RecordingWorker(CPUWorker):
    """Writes down each request as the model receives it."""

    def execute_model(self, scheduler_output):
        with open(os.environ["JEV_TEST_RECORD"], "a") as record:
            for request in scheduler_output.scheduled_new_reqs:
                seen = {
                    "prompt": list(request.prompt_token_ids),
                    "cached": request.num_computed_tokens,
                }
                extra = getattr(request.sampling_params, "extra_args", None)
                print(json.dumps(seen | (extra or {})), file=record)
        return super().execute_model(scheduler_output)


def store_in_cache(keys, values, key_cache, value_cache, slots, *_, **__):
    """The caches are shaped (block, head, place in block, dimension)."""
    real = slots >= 0
    block_size = key_cache.shape[2]
    for new, cache in ((keys, key_cache), (values, value_cache)):
        cache[slots[real] // block_size, :, slots[real] % block_size] = new[: len(slots)][real]


def paged_attention(**call):
    bounds = call["query_start_loc"].tolist()
    for sequence, length in enumerate(call["seq_lens"].tolist()):
        rows = slice(bounds[sequence], bounds[sequence + 1])
        queries = call["query"][rows].transpose(0, 1)
        blocks = call["block_table"][sequence, : -(-length // call["key_cache"].shape[2])].long()
        keys, values = (
            call[cache][blocks].transpose(0, 1).flatten(1, 2)[:, :length]
            for cache in ("key_cache", "value_cache")
        )
        distance = torch.arange(length - queries.shape[1], length)[:, None] - torch.arange(length)
        window = call["sliding_window"] if call["sliding_window"] > 0 else length
        per_sequence = call["dynamic_causal"]
        causal = call["causal"] if per_sequence is None else per_sequence[sequence]
        visible = (distance < window) & (distance > (-1 if causal else -window))
        call["output"][rows] = torch.nn.functional.scaled_dot_product_attention(
            queries, keys, values, visible, scale=call["scale"], enable_gqa=True
        ).transpose(0, 1)


def mix_experts(self, output, hidden_states, w1, w2, topk_weights, topk_ids, **_):
    mixed = torch.zeros_like(hidden_states)
    for expert, (inward, outward) in enumerate(zip(w1, w2, strict=True)):
        gate, value = (hidden_states @ inward.T).chunk(2, dim=-1)
        share = (topk_weights * (topk_ids == expert)).sum(-1, keepdim=True)
        mixed += share * ((torch.nn.functional.gelu(gate, approximate="tanh") * value) @ outward.T)
    output.copy_(mixed)


_cpu_ops.cpu_attn_reshape_and_cache = store_in_cache
_cpu_ops.cpu_attention_with_kv_cache = paged_attention
cpu_moe.CPUUnquantizedExperts.apply = mix_experts
# The rest only prepare for the missing kernels.
_cpu_ops.cpu_attn_get_scheduler_metadata = lambda *_, **__: None
cpu_moe.cpu_prepack_moe_weight = lambda weight, *_, **__: weight
layer_utils.check_cpu_sgl_kernel = lambda *_, **__: False
torch.ops._C.init_cpu_memory_env = lambda *_: None
