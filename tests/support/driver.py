"""Runs in a process of its own, since Ray reads its environment as it is imported."""

import os
import sys
from pathlib import Path

from deployments.isolation import local_environment

state = {}


def start(scratch, environment, gpu_nodes):
    assert "ray" not in sys.modules, "imported too soon, Ray would bind to the outward address"
    os.environ.update(local_environment(Path(scratch)) | environment)
    import ray
    from ray.cluster_utils import Cluster

    small = {"object_store_memory": 100 << 20}
    head = {"num_cpus": 2, "include_dashboard": False, **small}
    cluster = state["cluster"] = Cluster(initialize_head=True, head_node_args=head)
    for _ in range(gpu_nodes):
        cluster.add_node(num_cpus=0, num_gpus=4, **small)
    ray.init(address=cluster.address, namespace="serve", log_to_driver=False)


def deploy(path):
    from deployments import ray_internals

    ray_internals.deploy(path)


def replicas(name="jev"):
    """By deployment: each running replica's process and node."""
    from deployments.ray_internals import applications

    application = applications()[name]
    return {
        name: {r["pid"]: r["node_id"] for r in deployment["replicas"] if r["state"] == "RUNNING"}
        for name, deployment in application["deployments"].items()
    }


def is_running():
    from ray import serve

    return {app.status.value for app in serve.status().applications.values()} == {"RUNNING"}


def open_store(url):
    from deployments import storage
    from jev_runtime.settings.sections import LimitSettings
    from jev_runtime.tasks.store.store import Store

    storage.open_store(Store(url, LimitSettings()))


def kill_node(node_id):
    cluster = state["cluster"]
    [node] = [node for node in cluster.worker_nodes if node.node_id == node_id]
    cluster.remove_node(node, allow_graceful=False)


def stop():
    import ray
    from ray import serve

    try:
        serve.shutdown()
    finally:
        ray.shutdown()
        state["cluster"].shutdown()
