import re

import pytest
import yaml
from vllm.engine.arg_utils import EngineArgs
from vllm.entrypoints.cli.preload import PreloadSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser

from deployments import config_file
from jev_runtime.engines.vllm.core import engine_arguments
from tests.support.prometheus import dashboard_queries
from tests.support.serving import ROOT, wait_until
from tests.support.ticket import REFUND


def parsed(add_arguments, flags):
    parser = FlexibleArgumentParser()
    add_arguments(parser)
    return parser.parse_args(flags)


@pytest.mark.parametrize("file", ["serve_gpu.yaml", "serve_gpu_cascade.yaml"])
def test_vllms_parser_takes_the_engine_arguments(file):
    for pool in config_file.load(ROOT / "cluster" / file).settings.all_pools.values():
        engine_arguments(pool.checkpoint, pool.vllm.arguments())
        flags = [
            f"--{key}" if value is True else f"--{key}={value}".replace("'", '"')
            for key, value in pool.vllm.engine_args.items()
        ]
        found = vars(parsed(EngineArgs.add_cli_args, flags))
        assert {key: found[key] for key in pool.vllm.engine_args} == pool.vllm.engine_args


def test_the_weight_daemon_is_given_the_engines_arguments():
    command, _ = yaml.safe_load((ROOT / "cluster/preload/daemon.yaml").read_text())
    script, *flags = command["value"]
    script = ROOT / script.removeprefix("/opt/jev-serve/")
    flags += re.findall(r"--weight-cache\S+", script.read_text().replace("$port", "1"))
    daemon = parsed(PreloadSubcommand.add_cli_args, flags)
    pool = config_file.load(ROOT / "cluster/serve_gpu.yaml").settings.default_pool
    engine = engine_arguments(pool.checkpoint, pool.vllm.arguments())
    assert (daemon.moe_backend, daemon.weight_cache_health_port) == ("cutlass", 1)
    for key in ("model", "dtype", "quantization", "kv_cache_dtype", "limit_mm_per_prompt"):
        assert getattr(daemon, key) == getattr(engine, key)


def test_vllm_exports_what_the_dashboard_asks_for(service):
    names = set(re.findall(r"ray_vllm_\w+", " ".join(dashboard_queries())))
    assert names

    def exported():
        service.ask("s", {"q": REFUND}, samples=1)
        return names <= set(re.findall(r"^\w+", service.http.get("/metrics").text, re.MULTILINE))

    wait_until(exported, 60)
