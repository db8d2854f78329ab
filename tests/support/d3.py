"""Decision models with their real architecture and tiny random weights."""

import json
import string

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from jev_runtime.engines.d3.prompt import OPENING
from tests.support.ticket import QUESTIONS, TICKET

VISION = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
CODES = list(string.ascii_uppercase)
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)


def build_d3(folder, layer_types=("full_attention",) * 2, **decision):
    tokenizer = _tokenizer()
    _save(folder, transformers.Qwen3_5Model, tokenizer, layer_types)
    save_file({"weight": torch.randn(len(CODES), 64) / 2}, folder / "readout.safetensors")
    keys = {"format_version": 1, "codes": CODES, "temperature": 1.7, "prompt": "d3"}
    keys["token_ids"] = tokenizer.convert_tokens_to_ids(CODES)
    (folder / "decision_config.json").write_text(json.dumps(keys | decision))
    return folder


def build_knowline(folder):
    """A chat model's architecture, with the key that marks it and 255 labels of one token."""
    tokenizer = _tokenizer()
    tokenizer.add_tokens([f" {first}{second}" for second in ("", *CODES[:9]) for first in CODES])
    tokenizer.chat_template = CHAT_TEMPLATE
    kind = transformers.Qwen3_5ForConditionalGeneration
    _save(folder, kind, tokenizer, ("full_attention",) * 2, knowline_config={})
    return folder


def _save(folder, kind, tokenizer, layer_types, **keys):
    """vLLM's wheel has no CPU kernels for the real models' `linear_attention` layers."""
    start, end, image, video = tokenizer.convert_tokens_to_ids(VISION)
    config = transformers.Qwen3_5Config(
        text_config={
            "vocab_size": len(tokenizer),
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_hidden_layers": len(layer_types),
            "layer_types": list(layer_types),
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 32,
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 16,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 10_000,
                "partial_rotary_factor": 0.25,
                "mrope_section": [2, 1, 1],
                "mrope_interleaved": True,
            },
        },
        vision_config={
            "depth": 1,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "out_hidden_size": 64,
        },
        vision_start_token_id=start,
        vision_end_token_id=end,
        image_token_id=image,
        video_token_id=video,
        **keys,
    )
    torch.manual_seed(1)
    model = kind(config)
    # At the default scale the last token would hardly depend on the rest of the prompt.
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and "visual" not in name:
            torch.nn.init.normal_(weight, std=0.2)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def pipeline_answers(folder):
    """transformers' own way of asking it."""
    pipeline = transformers.pipeline("decision", model=str(folder), dtype=torch.float32)
    return lambda state, questions: pipeline({"state": state, "questions": questions})


def _tokenizer():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *VISION]
    trainer = trainers.BpeTrainer(
        vocab_size=512,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([OPENING, TICKET, json.dumps(QUESTIONS)], trainer)
    backend.add_tokens(["<think>", "</think>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
