from importlib.metadata import entry_points
from pkgutil import resolve_name

import pytest
import yaml

from tests.release.recorded import RELEASE, assert_holds, recorded


@pytest.mark.parametrize("name", recorded("flags.json"))
def test_a_command_keeps_its_flags_and_their_defaults(name):
    [script] = entry_points(group="console_scripts", name="jev-serve")
    assert script.value == "jev_runtime.cli.main:main"
    options = [option.to_info_dict() for option in script.load().commands[name].params]
    now = {option["opts"][0]: option for option in options}
    then = recorded("flags.json")[name]
    if "inputs" in now:  # it takes several files where it took one, and no caller types its name
        assert now["inputs"]["nargs"] == -1
        now["file"] = now.pop("inputs") | {"nargs": 1}
    then.get("--confidence", {}).get("kept", {}).pop("default", None)  # raised; see CHANGELOG.md
    assert_holds(now, {flag: fields["kept"] for flag, fields in then.items()}, tolerance=0)
    required = {flag for flag in now if now[flag]["required"]}
    assert required <= {flag for flag in then if then[flag]["required"]}


@pytest.mark.parametrize("builder", ["deployments.app:build", "loadtests.simulated:build"])
@pytest.mark.parametrize("file", recorded("deployments.json"))
def test_a_config_builds_the_same_deployments(builder, file):
    def deployments(value):
        if isinstance(value, dict):
            return set().union(*map(deployments, value.values()))
        if (bound := getattr(value, "_bound_deployment", None)) is None:
            return set()
        return {bound.name}.union(*map(deployments, bound.init_args))

    [application] = yaml.safe_load((RELEASE / file).read_text())["applications"]
    built = resolve_name(builder)(application["args"])
    assert sorted(deployments(built)) == recorded("deployments.json")[file]


def test_every_setting_is_still_taken():
    from deployments.app import build

    for args in recorded("settings.json"):
        assert build(args)
