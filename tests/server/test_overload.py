import asyncio
import json

import pytest

from jev_runtime.core.errors import BadSettings, Overloaded, Unavailable
from jev_runtime.engines.supervisor import Supervisor
from jev_runtime.settings.application import Settings
from tests.support.scripted import ScriptedBackend, api_client
from tests.support.ticket import REFUND


def post(backend, settings=None, **fields):
    body = {"state": "s", "questions": {"q": REFUND}, **fields}
    return api_client(backend, **settings or {}).post("/v1/systemone", json=body)


def outcome(response):
    if response.status_code != 200:
        return response.status_code
    certainty = response.json()["answers"]["q"]["x_certainty"]
    return certainty.get("reason", certainty["verdict"])


def failing_at(draw_, error):
    def script(question, draw):
        if draw == draw_:
            raise error
        return (0.85, 0.15)

    return ScriptedBackend(script)


def test_a_busy_replica_sheds_rereads_unless_the_caller_forbids_it():
    backend = failing_at(None, None)
    backend.busy = True
    assert (outcome(post(backend)), backend.reread) == ("shed", [])
    assert outcome(post(backend, degrade=False)) == "confirmed"


@pytest.mark.parametrize(
    ("draw", "error", "degraded", "strict"),
    [(0, Overloaded, 429, 429), (1, Overloaded, "shed", 429), (1, Unavailable, "failed", 503)],
)
def test_what_a_failed_read_costs(draw, error, degraded, strict):
    backend = failing_at(draw, error("no"))
    assert outcome(post(backend)) == degraded
    response = post(backend, degrade=False)
    assert (outcome(response), response.headers["retry-after"]) == (strict, "1")


@pytest.mark.parametrize(("stuck", "expected"), [("read", 504), ("confirm", "shed")])
def test_the_deadline_ends_a_wait(stuck, expected):
    backend = failing_at(None, None)
    setattr(backend, stuck, lambda *_: asyncio.Event().wait())
    assert outcome(post(backend, {"limits": {"deadline_seconds": 2}})) == expected


def test_a_request_is_one_log_line_with_its_id_and_none_of_its_text(capfd):
    response = post(ScriptedBackend(), state="private")
    api_client().get("/private")
    answered, missed = map(json.loads, capfd.readouterr().out.splitlines())
    assert answered["id"] == response.headers["x-typesafe-request-id"]
    assert (answered["status"], answered["verdicts"]) == (200, {"confident": 1})
    assert (missed["route"], "private" in json.dumps([answered, missed])) == ("other", False)


def test_user_config_lays_reads_over_the_settings():
    settings = Settings.parse({"engine": "cpu", "reads": {"auto_max": 2}})
    reads = settings.reconfigured({"reads": {"min_lead": 0.5}}).reads
    assert (reads.auto_max, reads.min_lead) == (2, 0.5)
    for bad in ({"reads": {"min_led": 1}}, {"model": "other"}, {"reads": 3}):
        with pytest.raises(BadSettings, match="user_config"):
            settings.reconfigured(bad)


@pytest.mark.parametrize("callers_give_up", [False, True])
def test_an_engine_has_hung_only_when_it_finishes_nothing(callers_give_up):
    now = 0

    async def scenario():
        nonlocal now
        supervisor, for_ever = Supervisor(10, lambda: now), asyncio.Event().wait
        call = asyncio.create_task(supervisor.run(for_ever()))
        await asyncio.sleep(0)
        for now in range(9, 100, 9):  # noqa: B007
            supervisor.check(for_ever)
            supervisor.note_progress()
        if callers_give_up:
            call.cancel()
            await asyncio.wait([call])
            supervisor.check(for_ever)
            await asyncio.sleep(0)
        now += 11
        with pytest.raises(Unavailable):
            supervisor.check(for_ever)
        with pytest.raises(asyncio.CancelledError if callers_give_up else Unavailable):
            await call

    asyncio.run(scenario())


def test_an_engines_own_timeout_is_no_hang():
    async def scenario():
        async def timing_out():
            raise TimeoutError

        with pytest.raises(Unavailable, match="inside the engine"):
            await Supervisor(10).run(timing_out())

    asyncio.run(scenario())
