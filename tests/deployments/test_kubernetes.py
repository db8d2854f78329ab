"""The manifests, as `kubectl kustomize` builds them."""

import json
import os
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from ray.serve._private.build_app import build_app

from deployments import config_file
from deployments.app import build
from tests.support.in_process import serving_in_process
from tests.support.serving import ROOT

pytestmark = pytest.mark.system

KUBERNETES = "1.33"
GUIDE = (ROOT / "docs/kubernetes.md").read_text()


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


def containers_of(service):
    return [group["template"]["spec"]["containers"][0] for group in groups_of(service)]


def only(objects, kind):
    [found] = (found for found in objects if found["kind"] == kind)
    return found


def test_versions_agree(built):
    _, service, _ = built
    assert service["spec"]["rayClusterConfig"]["rayVersion"] == version("ray")
    tags = {container["image"].partition(":")[2] for container in containers_of(service)}
    assert tags == {version("jev-serve").removesuffix(".dev0")}
    assert f"jev-serve-cpu:{tags.pop()}" in GUIDE


def test_the_guide_names_each_secret_and_key(built):
    _, service, _ = built
    text = json.dumps(service)
    names = set(re.findall(r'"(?:secretName|key)": "([\w.-]+)"', text))
    names |= set(re.findall(r'"secretKeyRef": \{[^}]*"name": "([\w-]+)"', text))
    assert {"jev-store", "ca.crt", "jev-redis"} <= names
    assert [name for name in names if f"`{name}`" not in GUIDE] == []


def test_workers_mount_what_their_variables_name(built):
    _, service, objects = built
    for group in groups_of(service)[1:]:
        pod = group["template"]["spec"]
        [container], volumes = pod["containers"], {v["name"]: v for v in pod["volumes"]}
        mounted = {m["mountPath"]: volumes[m["name"]] for m in container["volumeMounts"]}
        values = {variable["name"]: variable.get("value") for variable in container["env"]}
        claim = mounted[values["HF_HOME"]]["persistentVolumeClaim"]["claimName"]
        assert claim == only(objects, "PersistentVolumeClaim")["metadata"]["name"]
        folder, file = os.path.split(values["PGSSLROOTCERT"])
        assert [item["path"] for item in mounted[folder]["secret"]["items"]] == [file]


def test_the_api_has_one_port_everywhere(built):
    overlay, service, objects = built
    port, worker = config_file.load(overlay / "serve.yaml").port, containers_of(service)[1]
    assert {"name": "serve", "containerPort": port} in worker["ports"]
    assert f"127.0.0.1:{port}" in worker["readinessProbe"]["exec"]["command"][-1]
    assert [p["port"] for p in only(objects, "Service")["spec"]["ports"]] == [port]
    assert {"ports": [{"port": port}]} in only(objects, "NetworkPolicy")["spec"]["ingress"]


def test_prometheus_may_find_reach_and_scrape_every_pod(built):
    _, service, objects = built
    [job] = yaml.safe_load((ROOT / "cluster/prometheus/kubernetes.yaml").read_text())[
        "scrape_configs"
    ]
    binding = only(objects, "RoleBinding")
    assert job["kubernetes_sd_configs"][0]["namespaces"]["names"] == [
        binding["metadata"]["namespace"]
    ]
    assert "authorization" not in job, "a pod cannot mount another namespace's secret"
    for container in containers_of(service):
        assert {"name": "RAY_AUTH_SKIP_METRICS", "value": "1"} in container["env"]
    ports = {p["name"]: p["containerPort"] for p in containers_of(service)[1]["ports"]}
    assert re.fullmatch(
        job["relabel_configs"][0]["regex"], f"{service['metadata']['name']}-x7k2p;metrics"
    )
    namespace = {"kubernetes.io/metadata.name": binding["subjects"][0]["namespace"]}
    rule = {
        "from": [{"namespaceSelector": {"matchLabels": namespace}}],
        "ports": [{"port": ports["metrics"]}],
    }
    assert rule in only(objects, "NetworkPolicy")["spec"]["ingress"]


@pytest.mark.parametrize("encoder_gpus", [0, 1])
def test_every_deployment_fits_a_worker_and_all_fit_the_cluster(built, encoder_gpus):
    overlay, service, _ = built
    args = yaml.safe_load(service["spec"]["serveConfigV2"])["applications"][0]["args"]
    args["replicas"]["encoder"]["num_gpus"] = encoder_gpus * (overlay.name == "gpu")
    workers = [
        (
            float(group["rayStartParams"]["num-cpus"]),
            container["resources"]["limits"].get("nvidia.com/gpu", 0),
            group["maxReplicas"],
        )
        for group, container in zip(groups_of(service)[1:], containers_of(service)[1:], strict=True)
    ]
    deployments = build_app(build(args | {"store": "postgresql://host/db"}), name="jev").deployments
    assert len(deployments) == 5
    cores = 0
    for deployment in deployments:
        cpus, gpus = (deployment.ray_actor_options[f"num_{kind}"] for kind in ("cpus", "gpus"))
        fitting = [worker for worker in workers if cpus <= worker[0] and gpus <= worker[1]]
        assert [bool(has_gpu) for _, has_gpu, _ in fitting] == [bool(gpus)], deployment.name
        cores += cpus * deployment._deployment_config.autoscaling_config.max_replicas
    assert cores <= sum(cpus * count for cpus, _, count in workers)


@pytest.fixture
def api(tmp_path, monkeypatch):
    with serving_in_process(tmp_path, monkeypatch) as service:
        service.app.add_api_route("/-/healthz", lambda: "ok")  # Serve's proxy answers it
        yield service


def test_a_new_cluster_gets_traffic_only_once_every_part_is_up(built, api, tmp_path):
    *shell, script = containers_of(built[1])[1]["readinessProbe"]["exec"]["command"]
    script = script.replace("http://127.0.0.1:8000", api.url).replace("/tmp/", f"{tmp_path}/")
    found = []
    for api.models.coordinator_up in (False, True, False):
        found.append(subprocess.run([*shell, script]).returncode == 0)
    assert found == [False, True, True]
