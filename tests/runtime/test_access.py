import pytest

from jev_runtime import watched
from jev_runtime.api import examples
from jev_runtime.settings import BadSettings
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
