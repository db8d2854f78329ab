import pytest
import yaml


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Installs a package that adds the engine `length`, and writes configs."""
    package = tmp_path / "length-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: length\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[jev_serve.engines]\nlength = tests.support.length_engine:LengthSettings\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def write(deployments=(), **args):
        application = {"args": {"engine": "length", **args}, "deployments": list(deployments)}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump({"applications": [application]}))
        return tmp_path / "config.yaml"

    return write
