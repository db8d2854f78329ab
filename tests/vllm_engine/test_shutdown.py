import pytest

from jev_runtime.core.errors import BadSettings, Unavailable
from jev_runtime.engines.vllm.chat_labels import Slot
from jev_runtime.engines.vllm.core import engine_arguments
from jev_runtime.engines.vllm.settings import VllmSettings
from tests.support.serving import wait_until


def test_a_misspelt_engine_argument_is_named():
    with pytest.raises(BadSettings, match=r"args\.vllm\.engine_args\.quantisation: unknown key"):
        engine_arguments("model", VllmSettings(engine_args={"quantisation": "fp8"}).arguments())


@pytest.mark.parametrize("rows", [None, []])
def test_an_aborted_read_is_no_answer(rows):
    with pytest.raises(Unavailable):
        Slot(0, 0, (0, 1), ((5,), (6,))).read(rows)


def test_an_engine_whose_core_dies_is_retired(service):
    """It spoils the shared service, so this file's name must sort last."""
    [core] = [p for p in service.processes() if "EngineCore" in " ".join(p.cmdline())]
    replica = core.parent()
    core.kill()
    wait_until(lambda: service.http.get("/ready").status_code == 503, 60)
    assert service.http.get("/health").status_code == 200
    wait_until(lambda: not replica.is_running(), 90)
