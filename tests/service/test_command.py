import json

from click.testing import CliRunner

from jev_runtime.cli.main import main
from tests.support.serving import KEY, ROOT


def test_the_starter_files_go_through_the_real_service(keyed_service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = CliRunner(env={"JEV_URL": keyed_service.url, "JEV_API_KEY": KEY})
    assert runner.invoke(main, "init").exit_code == 0
    assert (tmp_path / "serve_config.yaml").read_text() == (ROOT / "serve_config.yaml").read_text()
    result = runner.invoke(
        main,
        "evaluate tickets.csv --questions questions.yaml --text-column text "
        "--label team=true_team --set samples=1 --quick --json",
    )
    accuracy = json.loads(result.stdout)["questions"]["team"]["figures"]["accuracy"]
    assert accuracy["rows"] == 84
    assert accuracy["value"] > 0.3  # chance is a quarter


def test_the_doctor_passes_the_real_model(service):
    result = CliRunner().invoke(main, ["doctor", "--url", service.url], catch_exceptions=False)
    assert (result.exit_code, result.output.count("ok ")) == (0, 3), result.output
