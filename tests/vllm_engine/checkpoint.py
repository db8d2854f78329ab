"""A DiffusionGemma with the real architecture and tiny random weights."""

import json

import torch
import transformers

from tests.support.tiny_tokenizer import tiny_tokenizer

SLIDING_WINDOW = 512


def build_checkpoint(folder):
    tokenizer = tiny_tokenizer()
    token_id = tokenizer.convert_tokens_to_ids
    config = transformers.DiffusionGemmaConfig(
        canvas_length=64,
        text_config={
            "vocab_size": len(tokenizer),
            "max_position_embeddings": 8192,
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "layer_types": ["sliding_attention", "full_attention"],
            "sliding_window": SLIDING_WINDOW,
            "use_bidirectional_attention": "vision",
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "num_global_key_value_heads": 1,
            "head_dim": 32,
            "global_head_dim": 64,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 32,
        },
        vision_config=transformers.Gemma4VisionConfig(
            hidden_size=32,
            intermediate_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            num_key_value_heads=2,
            head_dim=16,
            default_output_length=280,
        ),
        image_token_id=token_id(tokenizer.image_token),
        boi_token_id=token_id(tokenizer.boi_token),
        eoi_token_id=token_id(tokenizer.eoi_token),
    )
    torch.manual_seed(1)
    model = transformers.DiffusionGemmaForBlockDiffusion(config)
    # At the default scale every answer is an even split, and a wrong read would look right.
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and "vision" not in name:
            torch.nn.init.normal_(weight, std=0.15)
        elif "q_norm" in name or "k_norm" in name:
            torch.nn.init.constant_(weight, 0.5)
    model.save_pretrained(folder)

    transformers.Gemma4Processor(
        feature_extractor=transformers.Gemma4AudioFeatureExtractor(),
        image_processor=transformers.Gemma4ImageProcessor(),
        video_processor=transformers.Gemma4VideoProcessor(),
        tokenizer=tokenizer,
        chat_template=tokenizer.chat_template,
    ).save_pretrained(folder)
    generation = {
        "pad_token_id": tokenizer.pad_token_id,
        "eos_token_id": token_id(["<eos>", "<turn|>"]),
        "max_new_tokens": 256,
        "max_denoising_steps": 3,
        "t_min": 0.4,
        "t_max": 0.8,
        "stability_threshold": 1,
        "confidence_threshold": 0.005,
        "sampler_config": {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 0.1},
    }
    (folder / "generation_config.json").write_text(json.dumps(generation))
