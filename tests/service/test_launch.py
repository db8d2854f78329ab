import ipaddress
import re
import socket

import psutil
import pytest

from tests.support.serving import NO_TASKS, Launch, free_port, shipped_config


@pytest.mark.parametrize(
    "path", ["/health", "/ready", "/docs", "/openapi.json", "/v1/models", "/-/healthz"]
)
def test_the_plain_routes_answer(service, path):
    assert service.http.get(path).status_code == 200


def test_only_the_documented_ports_listen_beyond_loopback(service):
    def is_local(address):
        ip = ipaddress.ip_address(address)
        return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback

    outward, names = [], set()
    for process in service.processes():
        names.add(process.name())
        for connection in process.net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN and not is_local(connection.laddr.ip):
                outward.append(process.cmdline()[0].split(":")[2].split(".")[0])
    assert "haproxy" in names
    assert sorted(outward) == ["HAProxyManager", *["ServeReplica"] * 5]


def failure(config, folder, env=None):
    launch = Launch(config, folder, env)
    try:
        assert launch.process.wait(300) == 1
    finally:
        launch.stop()
    return launch.output.strip().splitlines()


def test_a_bad_setting_stops_the_start_in_one_line(tmp_path):
    [line] = failure(shipped_config(reads={"auto_mx": 2}), tmp_path)
    assert line.endswith("args.reads.auto_mx: unknown key")


@pytest.mark.system
def test_a_taken_port_stops_the_start_in_one_line(tmp_path):
    config = shipped_config()
    with socket.create_server(("127.0.0.1", config["http_options"]["port"]), reuse_port=True):
        [line] = failure(config, tmp_path)
    assert "Address already in use" in line


@pytest.mark.system
def test_a_missing_gpu_stops_the_start(tmp_path):
    lines = failure(shipped_config(replicas={"engine": {"num_gpus": 99}}), tmp_path)
    assert "they need 99 GPU" in lines[-1]


@pytest.mark.system
def test_a_model_that_cannot_load_stops_the_start_with_the_cause(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "t5"}')
    (tmp_path / "pytorch_model.bin").write_text("passes the checks")
    lines = failure(shipped_config(model=str(tmp_path), **NO_TASKS), tmp_path)
    assert "args.model: pytorch_model.bin is damaged" in lines[-1]


def test_only_the_engine_loads_torch_and_the_ingress_no_statistics_library(service):
    def loading(pattern):
        return {
            re.sub(r".*jev:(\w+).*", r"\1", process.cmdline()[0])
            for process in service.processes()
            if process.ppid() != service.process.pid  # the launcher itself checks the model
            and any(re.search(pattern, region.path) for region in process.memory_maps())
        }

    assert loading("/torch/") == {"Engine"}
    assert loading("/(sklearn|scipy|matplotlib)/") - {"Encoder"} == {"Learner"}  # for shortlists


@pytest.mark.system
def test_a_store_that_cannot_be_reached_stops_the_start_and_its_password_stays_secret(tmp_path):
    url = f"postgresql://jev:secret@127.0.0.1:{free_port()}/jev"
    [line] = failure(shipped_config(), tmp_path, {"JEV_STORE": url})
    assert ("args.store" in line, "refused" in line, "secret" in line) == (True, True, False)
