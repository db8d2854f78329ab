import pytest
from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from jev_runtime.core.errors import BadSettings
from jev_runtime.server import examples
from jev_runtime.server.routing import Call
from jev_runtime.settings import watched
from tests.support.scripted import ScriptedBackend, api_client

RAW = {"messages": [{"role": "user", "content": "hi"}], "vllm_xargs": {}}
ROUTES = [
    ("/v1/systemone", examples.SYSTEM_ONE),
    ("/v1/decisions", examples.DECISIONS),
    ("/v1/chat/completions", examples.CHAT),
    ("/v1/chat/completions", RAW),
]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
def keys(monkeypatch):
    monkeypatch.setenv("JEV_API_KEYS", "one, two")


@pytest.mark.parametrize(("path", "body"), ROUTES)
def test_every_route_needs_a_key(keys, path, body):
    client = api_client()
    for headers in ({}, bearer("on"), bearer(""), {"Authorization": "one"}):
        response = client.post(path, json=body, headers=headers)
        assert (response.status_code, "authentication_error" in response.text) == (401, True)
        assert response.headers["x-typesafe-request-id"]
    assert client.post(path, json=body, headers=bearer("two")).status_code == 200


def test_probes_need_no_key_but_the_model_list_does(keys):
    statuses = [api_client().get(path).status_code for path in ("/health", "/ready", "/v1/models")]
    assert statuses == [200, 200, 401]


@pytest.mark.parametrize(("path", "body"), ROUTES)
def test_each_key_has_its_own_cache(keys, path, body):
    def salt(key, **fields):
        backend = ScriptedBackend()
        api_client(backend).post(path, json=body | fields, headers=bearer(key))
        return (backend.raw_asks or backend.rounds[0])[0].cache_salt

    first = salt("one")
    assert first == salt("one")
    assert (
        len(
            {None, first, salt("two"), salt("two", cache_salt=first), salt("one", cache_salt=first)}
        )
        == 5
    )


def test_keys_in_a_file_rotate_without_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(watched, "CHECK_EVERY_S", 0)
    file = tmp_path / "keys"
    file.write_bytes(b"\xef\xbb\xbfold\r\n# note\r\n")
    client = api_client(api_keys_file=str(file))

    def admitted():
        tried = ("old", "new", "# note")
        return [key for key in tried if client.get("/v1/models", headers=bearer(key)).is_success]

    assert admitted() == ["old"]
    file.write_text("new\n")
    assert admitted() == ["new"]
    file.unlink()
    assert admitted() == ["new"]
    file.write_text("")
    assert admitted() == []


def test_a_source_without_keys_stops_the_start(tmp_path, monkeypatch):
    with pytest.raises(BadSettings, match=r"api_keys_file.*No such file"):
        api_client(api_keys_file=str(tmp_path / "keys"))
    (tmp_path / "keys").write_text("\n")
    with pytest.raises(BadSettings, match="holds no key"):
        api_client(api_keys_file=str(tmp_path / "keys"))
    monkeypatch.setenv("JEV_API_KEYS", "")
    with pytest.raises(BadSettings, match="holds no key"):
        api_client()


def test_every_route_but_the_probes_needs_a_key_however_it_was_added(keys):
    client = api_client()
    plain = APIRouter()
    plain.add_api_route("/plain/{name}", lambda name: name, methods=["GET", "DELETE"])
    client.app.include_router(plain)
    client.app.add_api_route("/late", lambda: "secret")
    client.app.mount("/mounted", PlainTextResponse("secret"))
    found = {
        (method, route.path): client.request(method, route.path + "/" * (route.path == "/mounted"))
        for route in client.app.routes
        for method in getattr(route, "methods", ["GET"])
    }
    assert len(found) > 12
    opened = {path for (_, path), response in found.items() if response.status_code != 401}
    pages = {"/", "/console/{name}", "/docs", "/docs/{name}"}
    assert opened == {"/health", "/ready", "/metrics", "/openapi.json", *pages}
    assert client.get("/late", headers=bearer("one")).json() == "secret"


def test_a_typed_handler_gets_the_same_checks_as_the_built_in_routes(keys):
    class Note(BaseModel):
        text: str

    client = api_client(limits={"body_bytes": 100})

    @client.app.post("/notes/{name}")
    async def add(name: str, note: Note, call: Call, times: int = 1) -> list[str]:
        return [name, note.text * times, call.tenant.hex()[:4]]

    def post(content, key="one", query=""):
        return client.post(f"/notes/a{query}", content=content, headers=bearer(key))

    assert post('{"text": "b"}', query="?times=2").json() == ["a", "bb", "7692"]
    assert post("{", key="wrong").status_code == 401
    assert post('{"text": "a", "text": "b"}').status_code == 422
    assert post('{"text": 1}').json()["detail"][0]["loc"] == ["body", "text"]
    assert post(" " * 101).json()["detail"]["x_excess"] == {
        "size": 101,
        "limit": 100,
        "unit": "bytes",
    }
