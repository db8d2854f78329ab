"""A small tokenizer built like Gemma's: the same markup, spaces as "▁", bytes as the fallback."""

import string
from itertools import product

from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import PreTrainedTokenizerFast

MEDIA_TOKENS = {
    "image_token": "<|image|>",
    "boi_token": "<|image>",
    "eoi_token": "<image|>",
    "audio_token": "<|audio|>",
    "boa_token": "<|audio>",
    "eoa_token": "<audio|>",
}
MARKUP = [
    *("<pad>", "<eos>", "<bos>", "<unk>", "<|turn>", "<turn|>"),
    *("<|channel>", "<channel|>", "<|think|>", "<|video|>"),
    *MEDIA_TOKENS.values(),
]
TEMPLATE = """\
{{- bos_token -}}
{{- '<|think|>' if enable_thinking -}}
{%- for message in messages -%}
  {{- '<|turn>' + message.role + '\\n' + message.content + '<turn|>\\n' -}}
{%- endfor -%}
{{- '<|turn>model\\n' if add_generation_prompt -}}
"""


def tiny_tokenizer(letter_pairs=True):
    words = [*string.ascii_uppercase, "yes", "no"]
    if letter_pairs:
        words += map("".join, product(string.ascii_uppercase, repeat=2))
    tokens = [*MARKUP, *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens += ["▁", "\n", *string.ascii_letters, *string.digits, *string.punctuation]

    merges = {}
    for word in [*(f"▁{word}" for word in words), *words]:
        for end in range(2, len(word) + 1):
            merges[word[:end]] = (word[: end - 1], word[end - 1])
    vocabulary = {token: id_ for id_, token in enumerate([*tokens, *merges])}

    backend = Tokenizer(
        models.BPE(vocabulary, list(merges.values()), unk_token="<unk>", byte_fallback=True)
    )
    backend.normalizer = normalizers.Replace(" ", "▁")
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    backend.add_special_tokens(MARKUP)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        chat_template=TEMPLATE,
        extra_special_tokens=MEDIA_TOKENS,
        **{f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk")},
    )
