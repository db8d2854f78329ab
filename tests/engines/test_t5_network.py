import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, T5Config

from jev_runtime.engines.download import model_folder
from jev_runtime.engines.t5.network import T5Network

REPLY, SLOTS = [0, 41], [1, 0, 1]


def probabilities(folder, dtype):
    """Ours in one batch, and transformers' one at a time. The longest reaches every bucket."""
    torch.manual_seed(0)
    prompts = [torch.randint(3, 100, (length,)).tolist() for length in (200, 1, 17)]
    model = AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    with torch.inference_mode():
        theirs = [
            model(torch.tensor([prompt]), decoder_input_ids=torch.tensor([REPLY])).logits[0, slot]
            for prompt, slot in zip(prompts, SLOTS, strict=True)
        ]
        ours = T5Network(folder, dtype).logits(prompts, REPLY, SLOTS)
    return ours.softmax(-1), torch.stack(theirs).softmax(-1)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02), (torch.int8, 0.03)]
)
def test_flan_t5_matches_transformers(dtype, tolerance):
    folder = model_folder("google/flan-t5-small")
    torch.testing.assert_close(*probabilities(folder, dtype), atol=tolerance, rtol=0)


@torch.inference_mode()
def test_in_eight_bits_an_answer_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    network = T5Network(model_folder("google/flan-t5-small"), torch.int8)
    prompts = [torch.randint(3, 9000, (length,)).tolist() for length in (83, 7, 41, 130, 19)]
    alone = torch.cat([network.logits([prompt], REPLY, [1]) for prompt in prompts])
    torch.testing.assert_close(network.logits(prompts, REPLY, [1] * 5), alone, atol=1e-3, rtol=0)


@pytest.mark.parametrize("pickled", [False, True])
def test_the_first_kind_of_t5_matches_too_in_either_kind_of_file(tmp_path, pickled):
    torch.manual_seed(0)
    config = T5Config(vocab_size=100, d_model=32, d_kv=4, d_ff=16, num_layers=2, num_heads=3)
    (model := AutoModelForSeq2SeqLM.from_config(config)).save_pretrained(tmp_path)
    if pickled:
        (tmp_path / "model.safetensors").unlink()
        torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    torch.testing.assert_close(*probabilities(tmp_path, torch.float32), atol=1e-5, rtol=0)
