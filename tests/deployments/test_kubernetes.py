"""The manifests, as `kubectl kustomize` builds them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from deployments import config_file
from tests.support.serving import ROOT

pytestmark = pytest.mark.system

KUBERNETES = "1.33"


@pytest.fixture(scope="module", params=["cpu", "gpu", "gpu with preloading"])
def built(request, tmp_path_factory):
    folder = shutil.copytree(ROOT / "cluster", tmp_path_factory.mktemp("built") / "cluster")
    overlay = folder / request.param.split()[0]
    if "preloading" in request.param:
        file = overlay / "kustomization.yaml"
        file.write_text(file.read_text().replace("# - ../preload", "- ../preload"))
    done = subprocess.run(["kubectl", "kustomize", overlay], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    objects = list(yaml.safe_load_all(done.stdout))
    [service] = (found for found in objects if found["kind"] == "RayService")
    objects.remove(service)
    return overlay, service, objects


def groups_of(service):
    cluster = service["spec"]["rayClusterConfig"]
    return [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]


def test_the_objects_and_pods_pass_kubernetes_strict_schemas(built):
    _, service, objects = built
    pods = [{"apiVersion": "v1", "kind": "Pod", **g["template"]} for g in groups_of(service)]
    for found in objects + pods:
        kubernetes_validate.validate(found, KUBERNETES, strict=True)


def test_the_service_embeds_its_config(built):
    overlay, service, _ = built
    config = config_file.load(overlay / "serve.yaml")
    assert yaml.safe_load(service["spec"]["serveConfigV2"]) == config.document
    if schema := os.environ.get("JEV_TEST_RAYSERVICE_SCHEMA"):  # KubeRay's, as JSON

        def closed(node):
            return {"additionalProperties": False} | node if "properties" in node else node

        service = service | {"metadata": {}}
        jsonschema.validate(service, json.loads(Path(schema).read_text(), object_hook=closed))


def test_pods_are_unprivileged_drain_in_time_and_claim_only_their_own_gpus(built):
    overlay, service, _ = built
    deadline = config_file.load(overlay / "serve.yaml").settings.limits.deadline_seconds
    for group in groups_of(service):
        pod = group["template"]["spec"]
        [container] = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        has_gpu = "nvidia.com/gpu" in container["resources"]["limits"]
        assert group["rayStartParams"].get("num-gpus") == (None if has_gpu else "0")
        assert container["image"].startswith("jev-serve-gpu:" if has_gpu else "jev-serve-cpu:")
        variables = {variable["name"]: variable for variable in container["env"]}
        assert "secretKeyRef" in variables["JEV_STORE"]["valueFrom"]
        if "groupName" in group:
            drain = float(variables["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"]["value"])
            assert deadline < drain < pod["terminationGracePeriodSeconds"]


def test_each_selector_picks_the_pods_that_it_is_meant_for(built):
    overlay, service, objects = built

    def picked(selector):
        groups = groups_of(service)
        found = (
            g for g in groups if selector.items() <= g["template"]["metadata"]["labels"].items()
        )
        return [group.get("groupName", "head") for group in found]

    def specs(kind):
        return [found["spec"] for found in objects if found["kind"] == kind]

    workers = ["cpu", "gpu"] if overlay.name == "gpu" else ["cpu"]
    assert [picked(spec["selector"]) for spec in specs("Service")] == [["cpu"]]
    budgets = [picked(spec["selector"]["matchLabels"]) for spec in specs("PodDisruptionBudget")]
    assert budgets == [[name] for name in workers]
    [policy] = specs("NetworkPolicy")
    assert picked(policy["podSelector"]["matchLabels"]) == ["head", *workers]
