"""The application builder that a Serve config names: `deployments.app:build`."""

import re
from typing import Any

import ray
from ray import serve

from deployments.coordinator import Coordinator
from deployments.encoder import Encoder, EncoderStarter
from deployments.engine import Engine, Starter
from deployments.ingress import Ingress
from deployments.learner import Learner
from deployments.ray_internals import prefix_routing
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.settings.application import Pool, Settings
from jev_runtime.settings.sections import Replicas

# Serve answers in plain text past its own limit, so the ingress's JSON 429 must come first.
INGRESS_HEADROOM = 4
# A flooded ingress answers its health check late, and killing it fails all that it has taken.
INGRESS_HEALTH_SECONDS = 60
# gRPC's threads would each fragment a heap of their own. Models keep the default.
ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}


def build(args: dict[str, Any]) -> serve.Application:
    return assemble(Settings.parse(args), Pool.start)


def assemble(
    settings: Settings, start: Starter, start_encoder: EncoderStarter = EncoderSettings.start
) -> serve.Application:
    def deployment(kind: Any, replicas: Replicas, gpus: float = 0, **options: Any) -> Any:
        actor: dict[str, Any] = {"num_cpus": replicas.num_cpus, "num_gpus": gpus}
        if kind is Encoder and gpus:
            actor["num_cpus"] = 0  # GPU workers offer no cores, so it would wait for ever
        if kind not in (Engine, Encoder):
            actor["runtime_env"] = _with_variables(ONE_HEAP)
        defaults: dict[str, Any] = {
            "autoscaling_config": _autoscaling(replicas),
            "max_ongoing_requests": replicas.max_ongoing_requests,
            "ray_actor_options": actor,
            # A replica that is told to stop has time to finish all that it has taken.
            "graceful_shutdown_timeout_s": settings.limits.deadline_seconds + 5,
            "health_check_period_s": 2,
            "health_check_timeout_s": 15,
            "logging_config": {"enable_access_log": False},  # the ingress writes its own
            # A model that cannot load seldom loads at the tenth try, and each try takes minutes.
            "max_constructor_retry_count": 2,
        }
        return serve.deployment(kind, **defaults | options)

    engines = {
        name: deployment(
            Engine,
            pool.replicas,
            pool.gpus,
            name="Engine-" + re.sub(r"[^\w.-]", "-", name) if settings.pools else "Engine",
            request_router_config=prefix_routing(spill_at=pool.replicas.target_ongoing_requests),
        ).bind(pool, start)
        for name, pool in settings.all_pools.items()
    }
    replicas = settings.replicas
    handles = {
        "engines": engines,
        "coordinator": deployment(Coordinator, replicas.coordinator).bind(settings, engines),
    }
    if settings.encoder:
        handles["encoder"] = deployment(
            Encoder,
            replicas.encoder,
            replicas.encoder.num_gpus,
            request_router_config=prefix_routing(spill_at=replicas.encoder.target_ongoing_requests),
        ).bind(settings, start_encoder)
    learners = []
    if settings.store_url:
        count, cpus = replicas.learner.count, replicas.learner.num_cpus
        fixed = Replicas(min_replicas=count, max_replicas=count, num_cpus=cpus)
        learners.append(deployment(Learner, fixed).bind(settings, handles))
    ingress: serve.Application = deployment(
        Ingress,
        replicas.ingress,
        max_ongoing_requests=replicas.ingress.max_ongoing_requests * INGRESS_HEADROOM,
        health_check_timeout_s=INGRESS_HEALTH_SECONDS,
        user_config={"reads": {}},  # so that removing one from the config file undoes it
    ).bind(settings, handles, *learners)
    return ingress


def _with_variables(variables: dict[str, str]) -> dict[str, Any]:
    """The application's environment, and these.

    Serve merges the two only for a deployment that the config lists, so without this, listing one
    for the first time would restart it.
    """
    own = dict(ray.get_runtime_context().runtime_env) if ray.is_initialized() else {}
    return own | {"env_vars": variables | own.get("env_vars", {})}


def _autoscaling(replicas: Replicas) -> dict[str, Any]:
    keys = {"min_replicas", "max_replicas", "target_ongoing_requests"}
    keys |= {"upscale_delay_s", "downscale_delay_s", "look_back_period_s"}
    return replicas.model_dump(include=keys) | {
        "metrics_interval_s": replicas.look_back_period_s / 4
    }
