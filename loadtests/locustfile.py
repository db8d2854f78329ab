"""Aim this at your own deployment. It reads JEV_API_KEY, and JEV_BODY, a file with one request.

locust -f loadtests/locustfile.py --headless -u 32 -r 8 -t 2m -H http://127.0.0.1:8000
"""

import json
import os
import time
from pathlib import Path

from locust import FastHttpUser, task

from loadtests import workload

BODY = json.loads(Path(file).read_bytes()) if (file := os.environ.get("JEV_BODY")) else None
HEADERS = {"Authorization": f"Bearer {key}"} if (key := os.environ.get("JEV_API_KEY")) else {}


class Caller(FastHttpUser):
    network_timeout = 130  # past the service's deadline

    @task
    def decide(self) -> None:
        body = workload.request()
        if BODY:
            body = BODY | {"state": workload.fresh_state(json.dumps(BODY["state"]))}
        with self.client.post(
            "/v1/systemone", json=body, headers=HEADERS, catch_response=True
        ) as response:
            if response.status_code == 200:
                answers = response.json()["answers"].values()
                shed = any(answer["x_certainty"].get("reason") == "shed" for answer in answers)
                response.request_meta["name"] = "re-reads shed" if shed else "answered"
        if response.status_code == 429:
            time.sleep(float(response.headers["Retry-After"]))
