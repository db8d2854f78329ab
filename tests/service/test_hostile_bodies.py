import gzip
import socket

import pytest

from jev_runtime.server.body import zstd
from tests.support.serving import KEY, wait_until
from tests.support.ticket import REFUND

GIGABYTE, CHUNK = 1 << 30, 1 << 20


def connect(launch, *headers):
    connection = socket.create_connection(("127.0.0.1", launch.port), timeout=60)
    head = ["POST /v1/systemone HTTP/1.1", "Host: x", f"Authorization: Bearer {KEY}", *headers]
    connection.sendall("\r\n".join([*head, "", ""]).encode())
    return connection


@pytest.mark.parametrize("chunked", [False, True])
def test_a_gigabyte_is_refused_and_never_held(service, chunked):
    def body():
        for _ in range(GIGABYTE // CHUNK):
            yield bytes(CHUNK)

    headers = {} if chunked else {"Content-Length": str(GIGABYTE)}
    before = service.peak_memory(reset=True)
    assert service.http.post("/v1/systemone", content=body(), headers=headers).status_code == 413
    assert service.peak_memory() - before < 100 << 20


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)]
)
def test_a_decompression_bomb_is_refused_and_never_held(service, encoding, compress):
    bomb = compress(bytes(GIGABYTE // 16)) * 16
    before = service.peak_memory(reset=True)
    response = service.http.post(
        "/v1/systemone", content=bomb, headers={"Content-Encoding": encoding}
    )
    assert response.status_code == 413
    assert service.peak_memory() - before < 100 << 20


def test_bodies_cut_short_hold_no_slot(keyed_service):
    for _ in range(300):
        with connect(keyed_service, "Content-Length: 100") as connection:
            connection.sendall(b'{"state": ')
    assert keyed_service.ask("Refund me.", {"q": REFUND})["answers"]
    assert "Traceback" not in keyed_service.logs("replica*")


def test_a_body_that_never_ends_is_timed_out(keyed_service):
    with connect(keyed_service, "Content-Length: 100") as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_states_and_keys_stay_out_of_the_logs(keyed_service):
    keyed_service.ask("a-private-state", {"q": REFUND})
    keyed_service.post("a-private-state " * 3000, {"q": REFUND})
    keyed_service.post("a-private-state", {"q": "bad"})
    last = keyed_service.http.get("/v1/models", headers={"Authorization": "Bearer a-wrong-key"})
    wait_until(lambda: last.headers["x-typesafe-request-id"] in keyed_service.output, 30)
    logs = keyed_service.logs()
    assert [secret for secret in ("a-private-state", KEY, "a-wrong-key") if secret in logs] == []
