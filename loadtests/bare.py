"""The least that two hops through Serve can cost: `loadtests.bare:app`."""

from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request
from starlette.responses import JSONResponse

OPTIONS: dict[str, Any] = {
    "max_ongoing_requests": 1024,
    "ray_actor_options": {"num_cpus": 0},
    "logging_config": {"enable_access_log": False},
}


class Back:
    async def __call__(self, body: dict[str, Any]) -> dict[str, Any]:
        return {"answers": dict.fromkeys(body["questions"], 0.5)}


class Front:
    def __init__(self, back: DeploymentHandle[Any]) -> None:
        self._back = back

    async def __call__(self, request: Request) -> JSONResponse:
        return JSONResponse(await self._back.remote(await request.json()))


app = serve.deployment(Front, **OPTIONS).bind(serve.deployment(Back, **OPTIONS).bind())
