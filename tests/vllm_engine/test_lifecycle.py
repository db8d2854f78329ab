import pytest

from jev_runtime.core.errors import BadSettings, Unavailable
from jev_runtime.engines.vllm.chat_labels import Slot
from jev_runtime.engines.vllm.core import engine_arguments
from jev_runtime.engines.vllm.settings import VllmSettings
from tests.support.serving import serving, wait_until
from tests.support.ticket import TEAM, distribution
from tests.vllm_engine.on_cpu import Record, tiny_config


def test_a_misspelt_engine_argument_is_named():
    with pytest.raises(BadSettings, match=r"args\.vllm\.engine_args\.quantisation: unknown key"):
        engine_arguments("model", VllmSettings(engine_args={"quantisation": "fp8"}).arguments())


@pytest.mark.parametrize("rows", [None, []])
def test_an_aborted_read_is_no_answer(rows):
    with pytest.raises(Unavailable):
        Slot(0, 0, (0, 1), ((5,), (6,))).read(rows)


def test_a_constrained_engine_reads_alike_and_is_retired_when_its_core_dies(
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
        replica = core.parent()
        core.kill()
        wait_until(lambda: constrained.http.get("/ready").status_code == 503, 60)
        assert constrained.http.get("/health").status_code == 200
        wait_until(lambda: not replica.is_running(), 90)
