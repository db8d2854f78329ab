import re
import subprocess
import sys

import pytest

from deployments import config_file
from jev_runtime.core.errors import BadSettings
from jev_runtime.settings.application import Settings
from tests.support.serving import ROOT, shipped_config


def vllm(constrained=False, **engine_args):
    return {"engine": "vllm", "vllm": {"constrained": constrained, "engine_args": engine_args}}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({}, "`engine` is required"),
        ({"engine": "gpu"}, "args.engine: Input should be 'cpu' or 'vllm' or 'remote'"),
        ({"engine": "cpu", "reads": {"auto_mx": 2}}, "args.reads.auto_mx: unknown key"),
        ({"engine": "cpu", "reads": {"samples": 0}}, "args.reads.samples: Input should be 'auto'"),
        ({"engine": "cpu", "reads": {"joint": True}}, "reads.joint: the cpu engine cannot"),
        ({"engine": "cpu", "vllm": {}}, "`vllm` section has no effect"),
        ({"engine": "cpu", "replicas": {"engine": {"min_replicas": 2}}}, "above max_replicas"),
        ({"engine": "vllm", "vllm": {"canvas_length": 24}}, "args.vllm.canvas_length"),
        (vllm(watermark_config={}), "watermark_config is refused: vLLM cannot watermark"),
        (vllm(speculative_config={"method": "ngram"}), "speculative_config is refused"),
        (vllm(spec_method="ngram"), "spec_method is refused"),
        (vllm(True, tensor_parallel_size=2), "constrained reads kill a tensor-parallel engine"),
        (vllm(max_num_seqs=128), "max_num_seqs must be under 128"),
        (vllm(tensor_parallel_size="2"), "tensor_parallel_size must be a whole number"),
    ],
)
def test_a_bad_setting_is_named_in_one_line(args, message):
    with pytest.raises(BadSettings, match=re.escape(message)) as caught:
        Settings.parse(args)
    assert "\n" not in str(caught.value)


def test_engine_args_pass_through_over_our_defaults():
    given = {"quantization": "fp8", "load_format": "ipc_cache", "tensor_parallel_size": 2}
    settings = Settings.parse(vllm(**given, max_model_len=4096))
    arguments = settings.default_pool.section.arguments()
    assert arguments.items() >= (given | {"max_model_len": 4096}).items()
    assert arguments["prefix_cache_retention_interval"] is None
    assert settings.default_pool.gpus == 2


@pytest.mark.parametrize(
    ("name", "engine", "gpus"),
    [("serve_config.yaml", "cpu", 0), ("cluster/serve_gpu.yaml", "vllm", 1)],
)
def test_the_shipped_configs_are_valid_and_bind_to_loopback(name, engine, gpus):
    config = config_file.load(ROOT / name)
    assert (config.host, config.port) == ("127.0.0.1", 8000)
    assert (config.settings.engine, config.settings.default_pool.gpus) == (engine, gpus)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("http_options:", "http_option:", "http_option: unknown key"),
        ("  host:", "  hots:", "http_options.hots: unknown key"),
        ("    args:", "    arg:", "applications.0.arg: unknown key"),
        ("engine: cpu", "engine: cpu\n      engine: vllm", "engine: given twice"),
        ("port: 8000", "port: [8000", "while parsing"),
    ],
)
def test_a_slip_in_the_config_file_is_named(tmp_path, old, new, message):
    path = tmp_path / "config.yaml"
    path.write_text((ROOT / "serve_config.yaml").read_text().replace(old, new))
    with pytest.raises(BadSettings, match=message):
        config_file.load(path)


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("jev_runtime.server.app, jev_runtime.engines.t5.engine", {"ray"}),
        ("jev_runtime; jev_runtime.Decider, jev_runtime.Client", {"ray", "torch"}),
        ("jev_runtime.cli.main", {"numpy", "PIL", "pyarrow", "sqlalchemy", "fastapi"}),
        ("deployments.app", {"torch", "transformers", "tokenizers", "vllm"}),
    ],
)
def test_imports_point_one_way(module, heavy):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT)
    assert not heavy & set(loaded.split())


def test_the_gpu_config_takes_as_many_gpus_as_its_parallel_sizes_need():
    args = shipped_config("cluster/serve_gpu.yaml")["applications"][0]["args"]
    args["vllm"]["engine_args"]["tensor_parallel_size"] = 2
    assert Settings.parse(args).default_pool.gpus == 2
    args["replicas"]["engine"]["num_gpus"] = 1
    with pytest.raises(BadSettings, match="num_gpus is 1, but its parallel sizes need 2"):
        Settings.parse(args)
