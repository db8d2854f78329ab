import asyncio
import json
import re
import subprocess

import openai
import pytest
import typesafe_sdk
from typesafe_sdk import AsyncTypeSafeClient, Choice, Noul, Score, TypeSafeClient

from tests.support.pictures import image_file
from tests.support.serving import KEY, ROOT
from tests.support.ticket import MOOD, REFUND, TEAM, TICKET


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_typesafe_sdk_parses_every_answer(service):
    with TypeSafeClient(base_url=service.url, api_key="unused", timeout=120) as client:
        reply = client.system_one(
            TICKET,
            {
                "refund": Noul(instructions=REFUND["instructions"]),
                "team": Choice(instructions=TEAM["instructions"], criteria=TEAM["criteria"]),
                "mood": Score(instructions=MOOD["instructions"], criteria=MOOD["criteria"]),
            },
        )
        assert client.models.list().models[0].name == reply.model
    assert reply.answers["refund"].noul > 0.5
    assert reply.answers["team"].choice == "billing"
    assert reply.answers["mood"].score > 1


@pytest.mark.parametrize(("compression", "encoding"), [("zstd", "zstd"), (False, None)])
def test_typesafe_sdk_async_and_compressed(keyed_service, compression, encoding):
    async def ask():
        options = {"api_key": KEY, "timeout": 120, "compression": compression}
        async with AsyncTypeSafeClient(base_url=keyed_service.url, **options) as client:
            return await client.system_one(TICKET * 20, {"q": REFUND})

    reply = asyncio.run(ask())
    plain = keyed_service.ask(TICKET * 20, {"q": REFUND})
    assert reply.raw_http_response.request.headers.get("content-encoding") == encoding
    assert reply.answers["q"].noul == pytest.approx(plain["answers"]["q"]["noul"])


def test_typesafe_sdk_raises_its_own_errors(keyed_service):
    def ask(key, state):
        with TypeSafeClient(base_url=keyed_service.url, api_key=key, timeout=120) as client:
            client.system_one(state, {"q": REFUND})

    with pytest.raises(typesafe_sdk.TypeSafeAuthenticationError) as caught:
        ask("wrong", TICKET)
    assert caught.value.request_id
    with pytest.raises(typesafe_sdk.TypeSafeUnprocessableEntityError, match="cannot see images"):
        ask(KEY, [TICKET * 20, typesafe_sdk.Image(image_file())])


def test_openai_decisions(service):
    client = openai.OpenAI(
        base_url=f"{service.url}/v1", api_key="unused", _strict_response_validation=True
    )
    choices = [{"value": name, "description": text} for name, text in TEAM["criteria"].items()]
    levels = [{"label": label} for label in MOOD["criteria"]]
    reply = client.decisions.create(
        model="gpt-6-luna",
        input=TICKET,
        questions=[
            {"type": "predicate", "instructions": REFUND["instructions"]},
            {"type": "choice", "instructions": TEAM["instructions"], "choices": choices},
            {"type": "score", "instructions": MOOD["instructions"], "levels": levels},
        ],
    )
    refund, team, mood = reply.answers
    assert (refund.probability > 0.5, team.choice, mood.score > 1) == (True, "billing", True)
    assert client.models.list().data[0].id == reply.model


def test_openai_chat_with_a_schema(service):
    client = openai.OpenAI(
        base_url=f"{service.url}/v1", api_key="unused", _strict_response_validation=True
    )
    options = [{"name": name, "description": text} for name, text in TEAM["criteria"].items()]
    team = {
        "id": "team",
        "type": "choice",
        "instructions": TEAM["instructions"],
        "options": options,
    }
    messages = [
        {"role": "system", "content": json.dumps({"questions": [team]})},
        {"role": "user", "content": TICKET},
    ]
    reply = client.chat.completions.create(model="jev-latest", messages=messages)
    assert json.loads(reply.choices[0].message.content)["answers"]["team"]["choice"] == "billing"
    with pytest.raises(openai.BadRequestError, match="no canvas") as caught:
        client.chat.completions.create(
            model="jev-latest", messages=messages, extra_body={"vllm_xargs": {}}
        )
    assert caught.value.param == "vllm_xargs"


def test_the_printed_curl_and_the_readmes_both_work(service):
    [printed] = re.findall(r"^curl .*", service.output, re.MULTILINE)
    shown = next(block for block in code_blocks("README.md", "sh") if block.startswith("curl"))
    for command in (printed, shown.replace("http://127.0.0.1:8000", service.url)):
        answers = json.loads(subprocess.check_output(command, shell=True))["answers"]
        verdicts = [answer["x_certainty"]["verdict"] for answer in answers.values()]
        assert verdicts
    assert (answers["team"]["choice"], verdicts) == ("billing", ["confident"] * 2)


@pytest.mark.parametrize("page", ["docs/api.md", "docs/python.md"])
def test_the_documented_python_examples_run(service, capsys, page):
    blocks = code_blocks(page, "python")
    assert blocks
    for block in blocks:
        exec(block.replace("http://127.0.0.1:8000", service.url), {})
        assert "billing" in capsys.readouterr().out
