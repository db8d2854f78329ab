import os

import pytest
import torch
from transformers import AutoTokenizer, DiffusionGemmaForBlockDiffusion

from tests.support.serving import serving
from tests.vllm_engine.checkpoint import SLIDING_WINDOW, build_checkpoint
from tests.vllm_engine.on_cpu import Record, tiny_config

os.environ["VLLM_TARGET_DEVICE"] = "cpu"  # even its argument parsers ask for a device


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    build_checkpoint(folder)
    return folder


@pytest.fixture(scope="session")
def tokenizer(checkpoint):
    return AutoTokenizer.from_pretrained(checkpoint)


@pytest.fixture(scope="session")
def reference(checkpoint):
    """transformers' probabilities for each row of a recorded read."""
    model = DiffusionGemmaForBlockDiffusion.from_pretrained(checkpoint, dtype=torch.float32).eval()

    @torch.no_grad()
    def probabilities(read):
        prompt, canvas = read["prompt"], read["diffusion_seed_canvas"]
        assert len(prompt) + len(canvas) <= SLIDING_WINDOW, "past it the two are known to differ"
        output = model(input_ids=torch.tensor([prompt]), decoder_input_ids=torch.tensor([canvas]))
        return output.logits[0].softmax(-1)

    return probabilities


@pytest.fixture(scope="session")
def running(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    record = Record(folder)
    with serving(tiny_config(checkpoint), folder, record.environment) as launch:
        yield launch, record


@pytest.fixture
def service(running):
    return running[0]


@pytest.fixture
def record(running):
    running[1].take()
    return running[1]
