"""`doctor --url`, against services with one thing wrong."""

import itertools
import shutil

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file, save_file

from jev_runtime import background
from jev_runtime.cli.main import main
from jev_runtime.core.answers import Usage
from jev_runtime.core.reads import Read, ReadSet, Round
from jev_runtime.doctor.service import easy_cases
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.download import model_folder
from jev_runtime.engines.t5.settings import CpuSettings
from tests.support.scripted import ScriptedBackend

ANSWERS = {case.state: case.answer for case in easy_cases()}


class Oracle(ScriptedBackend):
    def __init__(self, answers=ANSWERS, label_mass=0.9, answer_probability=(0.9,), cached=90):
        super().__init__()
        self.answers, self.label_mass, self.cached = answers, label_mass, cached
        self.answer_probability = itertools.cycle(answer_probability)

    async def read(self, context, asks):
        names = [option.name for option in asks[0].question.options]
        right, sure = self.answers.get(context.state.text, names[0]), next(self.answer_probability)
        shares = tuple(sure if n == right else (1 - sure) / (len(names) - 1) for n in names)
        return Round((ReadSet((Read(shares, self.label_mass),)),), Usage(100, self.cached, 1))


def failures(desk, backend, **settings):
    desk.backend = backend
    desk.configure(**settings)
    result = CliRunner().invoke(main, ["doctor", "--url", desk.url], catch_exceptions=False)
    failed = [line[6:20].strip() for line in result.output.splitlines() if line.startswith("fail")]
    assert result.exit_code == bool(failed), result.output
    return failed


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({}, []),
        ({"answers": {}}, ["accuracy"]),
        ({"label_mass": 0.2}, ["label mass"]),
        ({"answer_probability": (0.9, 0.7, 0.9)}, ["repeatable"]),
        ({"cached": 0}, ["prefix cache"]),
    ],
)
def test_each_check_fails_alone(desk, fault, expected):
    assert failures(desk, Oracle(**fault)) == expected


def test_an_engine_without_a_cache_is_not_blamed(desk):
    assert failures(desk, Oracle(cached=0), engine="cpu") == []


def test_a_real_model_with_broken_quantization_is_caught(desk):
    """Its weights are rounded to three bits, with one scale for each matrix."""
    folder = shutil.copytree(model_folder("google/flan-t5-small"), desk.folder / "broken")
    weights = load_file(folder / "model.safetensors")
    for name, weight in weights.items():
        if weight.ndim == 2 and ".block." in name:
            step = weight.abs().max() / 3
            weights[name] = torch.round(weight / step) * step
    save_file(weights, folder / "model.safetensors")
    backend = ScriptedBackend()
    engine = background.run(CpuSettings(threads=1).start(str(folder), Reports()))
    backend.read = engine.read
    assert "accuracy" in failures(desk, backend, engine="cpu")
