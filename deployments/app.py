"""The application builder that a Serve config names: `deployments.app:build`."""

from typing import Any

from ray import serve

from deployments.coordinator import Coordinator
from deployments.engine import Engine
from deployments.ingress import Ingress
from jev_runtime.settings import Replicas, Settings


def build(args: dict[str, Any]) -> serve.Application:
    settings = Settings.parse(args)
    replicas = settings.replicas
    engine = _deployment(Engine, replicas.engine, settings.gpus_per_engine).bind(settings)
    coordinator = _deployment(Coordinator, replicas.coordinator).bind(engine)
    return _deployment(Ingress, replicas.ingress).bind(settings, engine, coordinator)


def _deployment(kind: type, replicas: Replicas, gpus: float = 0) -> serve.Deployment:
    deployment: serve.Deployment = serve.deployment(
        kind,
        autoscaling_config={
            "min_replicas": replicas.min_replicas,
            "max_replicas": replicas.max_replicas,
            "target_ongoing_requests": replicas.target_ongoing_requests,
        },
        max_ongoing_requests=replicas.max_ongoing_requests,
        ray_actor_options={"num_cpus": replicas.num_cpus, "num_gpus": gpus},
        # A model that cannot load seldom loads at the tenth try, and each try takes minutes.
        max_constructor_retry_count=2,
    )
    return deployment
