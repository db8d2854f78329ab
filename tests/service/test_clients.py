import re
import subprocess

from typesafe_sdk import Choice, Noul, Score, TypeSafeClient

from tests.support.serving import ROOT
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
        assert [model.name for model in client.models.list().models] == [reply.model]
    assert reply.answers["refund"].noul > 0.5
    assert reply.answers["team"].choice == "billing"
    assert reply.answers["mood"].score > 1


def test_the_printed_curl_and_the_readmes_both_work(service):
    [printed] = re.findall(r"^curl .*", service.output, re.MULTILINE)
    [shown] = [block for block in code_blocks("README.md", "sh") if block.startswith("curl")]
    for command in (printed, shown.replace("http://127.0.0.1:8000", service.url)):
        assert '"x_certainty"' in subprocess.check_output(command, shell=True, text=True)


def test_the_documented_python_examples_run(service, capsys):
    blocks = code_blocks("docs/api.md", "python")
    assert blocks
    for block in blocks:
        exec(block.replace("http://127.0.0.1:8000", service.url), {})
        assert "billing" in capsys.readouterr().out
