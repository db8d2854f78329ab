import pytest
from vllm.engine.arg_utils import AsyncEngineArgs

from deployments import config_file
from jev_runtime.engines.canvas import Slot
from jev_runtime.engines.vllm import engine_arguments, read_slot
from jev_runtime.errors import Unavailable
from jev_runtime.settings import BadSettings, VllmSettings
from tests.support.serving import ROOT, serving, wait_until
from tests.support.ticket import TEAM, distribution
from tests.vllm_engine.on_cpu import Record, tiny_config


def test_vllm_takes_the_gpu_configs_arguments():
    settings = config_file.load(ROOT / "cluster/serve_gpu.yaml").settings
    arguments = engine_arguments(settings.checkpoint, settings.vllm)
    assert isinstance(arguments, AsyncEngineArgs)
    assert (arguments.model, arguments.enable_prefix_caching) == (settings.checkpoint, True)


def test_a_misspelt_engine_argument_is_named():
    with pytest.raises(BadSettings, match=r"args\.vllm\.engine_args\.quantisation: unknown key"):
        engine_arguments("model", VllmSettings(engine_args={"quantisation": "fp8"}))


@pytest.mark.parametrize("rows", [None, []])
def test_an_aborted_read_is_no_answer(rows):
    with pytest.raises(Unavailable):
        read_slot(Slot(0, 0, (0, 1), ((5,), (6,))), rows)


def test_a_constrained_engine_reads_alike_and_is_replaced_when_it_dies(
    service, checkpoint, tmp_path
):
    def ask(launch):
        return launch.ask("Refund me!", {"q": TEAM}, samples=1)["answers"]["q"]

    config = tiny_config(checkpoint, constrained=True)
    with serving(config, tmp_path, Record(tmp_path).environment) as constrained:
        answer = ask(constrained)
        assert distribution(answer) == pytest.approx(distribution(ask(service)), abs=1e-4)
        assert answer["x_certainty"]["label_mass"] is None

        [core] = [p for p in constrained.processes() if "EngineCore" in " ".join(p.cmdline())]
        core.kill()
        wait_until(lambda: constrained.http.get("/ready").status_code == 503, 60)
        assert constrained.http.get("/health").status_code == 200
        wait_until(lambda: constrained.http.get("/ready").status_code == 200, 400)
        assert distribution(ask(constrained)) == pytest.approx(distribution(answer), abs=1e-4)
