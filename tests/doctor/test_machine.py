"""Each check, on a machine with one thing wrong. `nvidia-smi` and `nvcc` are scripts."""

import json
import os
import socket
import sqlite3
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import pytest

from jev_runtime.doctor import machine
from jev_runtime.doctor.machine import check_machine
from jev_runtime.engines import download
from jev_runtime.engines.cores import usable_cores
from jev_runtime.engines.vllm import requirements
from jev_runtime.engines.vllm import settings as vllm_settings
from jev_runtime.settings.application import Settings
from tests.support.serving import free_port

H100 = "9.0, 81559, 81000, 580.65.06, NVIDIA H100 80GB HBM3"
A100 = "8.0, 81920, 81000, 580.65.06, NVIDIA A100"
CANVAS = {
    "architectures": ["DiffusionGemmaForBlockDiffusion"],
    "quantization_config": {"quant_algo": "NVFP4"},
}
KNOWLINE = {"architectures": ["Qwen3_5ForConditionalGeneration"], "knowline_config": {}}
D3 = {"format_version": 1, "codes": ["A", "B"], "temperature": 1, "prompt": "d3"}


class Machine:
    def __init__(self, folder):
        self.folder, self.model = folder, folder / "model"
        self.model.mkdir()
        self.files(config=CANVAS)
        self.weigh(18)
        self.gpus(H100)
        self.program("nvcc", "echo Cuda compilation tools, release 13.0, V13.0.88")
        self.program("gcc", "")

    def program(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def gpus(self, *rows):
        lines = (f"echo '{i}, GPU-{i}abc, {row}'" for i, row in enumerate(rows))
        self.program("nvidia-smi", "\n".join(lines))

    def files(self, **documents):
        for name, document in documents.items():
            (self.model / f"{name}.json").write_text(json.dumps(document))

    def weigh(self, gib):
        with (self.model / "model.safetensors").open("wb") as sparse:
            sparse.truncate(gib << 30)

    def trouble(self, port=None, other_ports=None, engine_args=None, **args):
        if engine_args:
            args["vllm"] = {"engine_args": engine_args}
        settings = Settings.parse({"engine": "vllm", "model": str(self.model)} | args)
        checks = check_machine(settings, "127.0.0.1", port or free_port(), other_ports or {})
        return "\n".join(f"{c.outcome} {c.name}: {c.text}" for c in checks if c.outcome != "ok")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_HOME", "CUDA_PATH", "CC", "JEV_STORE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "Python.h").touch()
    monkeypatch.setattr(requirements, "sysconfig", Mock(get_path=lambda _: tmp_path))
    monkeypatch.setattr(vllm_settings, "_require_vllm", lambda: None)
    memory = SimpleNamespace(total=128 << 30, available=120 << 30)
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: memory)
    return Machine(tmp_path)


def test_a_sound_machine_passes(here):
    assert here.trouble() == ""


@pytest.mark.parametrize(
    ("gpus", "engine_args", "expected"),
    [
        (["7.5, 49152, 49000, 580.1, Quadro RTX 8000"], {}, "fail capability: Quadro"),
        ([A100], {"kv_cache_dtype": "fp8", "attention_backend": "TRITON_ATTN"}, "fail capability"),
        (["9.0, 81559, 81000, 550.54.15, H100"], {}, "fail driver: version 550.54.15; torch"),
        (["8.9, 16380, 16000, 580.1, RTX 4080"], {}, "fail GPU memory: a replica needs about 22"),
        ([H100, "9.0, 81559, 9000, 580.1, H100"], {}, "fail GPU memory"),
        ([H100], {"gpu_memory_utilization": 0.2}, "fail GPU memory"),
        ([H100], {"tensor_parallel_size": 2}, "fail GPUs: args.replicas: they need 2 GPU"),
        ([H100], {"load_format": "ipc_cache"}, "warn preloading"),
        (["12.1, [N/A], [N/A], 580.95.05, NVIDIA GB10"], {}, "warn GPU memory: NVIDIA GB10 shares"),
    ],
)
def test_a_gpu_that_will_not_do(here, gpus, engine_args, expected):
    here.gpus(*gpus)
    [line] = here.trouble(engine_args=engine_args).splitlines()
    assert line.startswith(expected)


def test_two_small_gpus_hold_what_one_cannot(here):
    here.gpus(*["8.9, 16380, 16000, 580.1, RTX 4080"] * 2)
    assert here.trouble(engine_args={"tensor_parallel_size": 2}) == ""


@pytest.mark.parametrize(
    ("visible", "sound"), [("0", True), ("GPU-0a", True), ("1", False), ("", False)]
)
def test_hidden_gpus_do_not_count(here, monkeypatch, visible, sound):
    here.gpus(H100, "6.1, 8192, 8000, 580.1, GTX 1080")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert (here.trouble() == "") == sound


def test_a_missing_or_broken_driver(here):
    here.program("nvidia-smi", "echo 'Driver/library version mismatch'; exit 18")
    assert "has 0 (nvidia-smi says: Driver/library version mismatch)" in here.trouble()
    (here.folder / "nvidia-smi").unlink()
    assert here.trouble().startswith("fail GPUs")


def test_missing_compilers(here, monkeypatch):
    here.program("nvcc", "echo release 11.8")
    assert here.trouble().startswith("warn nvcc")
    monkeypatch.setenv("CUDA_HOME", str(here.folder))
    assert here.trouble().startswith("warn nvcc: none")
    for needed in ("gcc", "Python.h"):
        (here.folder / needed).rename(here.folder / "away")
        assert here.trouble().startswith("fail compiler")
        (here.folder / "away").rename(here.folder / needed)


def test_vllm_is_missing(here, monkeypatch):
    monkeypatch.undo()
    assert "fail model: args.engine: it needs vLLM" in here.trouble()


@pytest.mark.parametrize(
    ("files", "args", "expected"),
    [
        ({"config": {"architectures": ["Qwen3ForCausalLM"]}}, {}, "vllm.autoregressive: true"),
        ({}, {"vllm": {"autoregressive": True}}, "is a diffusion model"),
        ({}, {"vllm": {"decision_model": True}}, "is not a decision model"),
        ({"decision_config": D3}, {}, "vllm.decision_model: true"),
        (
            {"decision_config": D3 | {"attention_mode": "noncausal_full_attention"}},
            {"vllm": {"decision_model": True}},
            "enable_prefix_caching: false",
        ),
        ({"decision_config": D3 | {"prompt": "pplx"}}, {"engine": "cpu"}, "a pplx decision model"),
        ({"decision_config": D3 | {"prompt": None}}, {"engine": "cpu"}, "names no prompt"),
        ({"decision_config": D3 | {"format_version": 2}}, {"engine": "cpu"}, "format_version"),
        ({"joint_head_config": {}}, {"vllm": {"autoregressive": True}}, "a Clef decision model"),
        ({"judge_config": {}}, {"vllm": {"decision_model": True}}, "neither jev-serve nor vLLM"),
        ({"config": KNOWLINE}, {"vllm": {"autoregressive": True}}, "a KnowLine decision model"),
        ({"config": KNOWLINE}, {"engine": "cpu"}, "vllm.decision_model: true"),
        ({"config": {"baseten_modeling_overrides": {}}}, {}, "a slot decision model"),
        ({"config": []}, {}, "is not DiffusionGemma"),
        ({"config": 7}, {}, "no readable config.json"),
    ],
)
def test_a_model_of_the_wrong_kind(here, files, args, expected):
    here.files(**files)
    trouble = here.trouble(**args)
    assert trouble.startswith("fail model") and expected in trouble


def test_d1_is_told_from_the_chat_model_that_it_was_made_of(here):
    here.files(config={"architectures": ["Lfm2VlForConditionalGeneration"]})
    assert here.trouble(vllm={"autoregressive": True}) == ""
    (here.model / "prompt.py").touch()
    assert "a d1 decision model" in here.trouble(vllm={"autoregressive": True})


@pytest.mark.parametrize(
    "copy",
    [
        "consolidated.safetensors",
        "model.fp16.safetensors",
        "original/model.safetensors",
        "model-00001-of-00002.safetensors",
        "pytorch_model.bin",
    ],
)
def test_a_second_copy_of_the_weights_is_not_counted(here, copy):
    (here.model / copy).parent.mkdir(exist_ok=True)
    (here.model / copy).write_bytes(b"weights")
    assert download.look_up(str(here.model)).weight_bytes == 18 << 30


def test_a_model_needs_weights_of_some_kind(here):
    (here.model / "model.safetensors").rename(here.model / "pytorch_model.bin")
    assert download.look_up(str(here.model)).weight_bytes == 18 << 30
    (here.model / "pytorch_model.bin").unlink()
    assert "no safetensors or PyTorch files" in here.trouble()


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_one_copy_of_the_weights_is_fetched(tmp_path, monkeypatch, weights):
    def fetch(_, revision, **patterns):
        offered = ["config.json", "consolidated.safetensors", "pytorch_model.bin", weights]
        for name in huggingface_hub.utils.filter_repo_objects(offered, **patterns):
            (tmp_path / name).touch()
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fetch)
    assert sorted(os.listdir(download.model_folder("some/model"))) == ["config.json", weights]


@pytest.mark.parametrize(("free", "jobs"), [(4, "1"), (20, "2"), (900, "4")])
def test_no_more_compilers_start_than_memory_holds(monkeypatch, free, jobs):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(requirements.psutil, "virtual_memory", lambda: Mock(available=free << 30))
    requirements.set_up_compiler()
    assert os.environ["MAX_JOBS"] == jobs


def test_a_model_out_of_reach_fails_unless_it_was_downloaded(here, monkeypatch):
    download.model_folder("google/flan-t5-small")
    monkeypatch.setattr(huggingface_hub, "model_info", Mock(side_effect=OSError("401 gated")))
    assert here.trouble(engine="cpu", model="google/flan-t5-small") == ""
    assert "401 gated; check its name, set HF_TOKEN" in here.trouble(model="some/gated-model")


def test_a_full_disk_is_found_before_the_download(here, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(here.folder / "hub"))
    monkeypatch.setattr(machine, "shutil", Mock(disk_usage=lambda _: Mock(free=1 << 20)))
    trouble = here.trouble(engine="cpu", model="google/flan-t5-small")
    assert trouble.startswith("fail disk: 0.3 GiB to download")
    assert not list((here.folder / "hub").rglob("*.safetensors"))


def test_too_little_memory_or_too_few_cores(here):
    here.files(config={"model_type": "t5"})
    for weights, outcome in ((125, "warn"), (300, "fail")):
        here.weigh(weights)
        assert here.trouble(engine="cpu").startswith(f"{outcome} memory")
    here.weigh(1)
    replicas = {"ingress": {"num_cpus": os.cpu_count() + 1}}
    assert here.trouble(engine="cpu", replicas=replicas).startswith("fail cores")


def test_taken_ports(here):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert here.trouble(port).startswith("fail port")
        assert here.trouble(other_ports={"A_PORT": port}).endswith("or change A_PORT")


def test_the_store_is_tried_but_not_made(here):
    def trouble(url):
        return here.trouble(encoder=str(here.model), store=url)

    assert trouble(f"sqlite:///{here.folder}/new/store.db") == ""
    assert not (here.folder / "new").exists()
    assert trouble(f"sqlite:///{here.folder}/gcc/store.db").startswith("fail store")
    assert "not a database" in trouble(f"sqlite:///{here.model}/config.json")
    assert "refused" in trouble(f"postgresql://jev@127.0.0.1:{free_port()}/jev")
    with sqlite3.connect(here.folder / "newer.db") as newer:
        newer.execute("CREATE TABLE alembic_version AS SELECT '999' AS version_num")
    assert "upgrade jev-serve" in trouble(f"sqlite:///{here.folder}/newer.db")


def test_files_that_the_config_names(here):
    assert here.trouble(api_keys_file=str(here.folder / "none")).startswith("fail keys")
    assert here.trouble(profiles=[str(here.model / "config.json")]).startswith("fail profiles")


@pytest.mark.parametrize(
    ("files", "capped"),
    [
        ({"cpu.max": "50000 100000"}, True),
        ({"cpu.max": "max 100000"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, False),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, files, capped):
    (tmp_path / "cpu").mkdir()
    every = usable_cores(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == (1 if capped else every)
