"""Teams, roles, rates and fair shares."""

import hashlib
import re
import socket
from contextlib import ExitStack

import pytest

from jev_runtime.core.errors import BadSettings, Overloaded
from jev_runtime.learning.examples import example_of
from jev_runtime.scheduling.admission import FairQueue, current_key
from jev_runtime.server.access import OPEN_PATHS
from jev_runtime.settings.keys import Keys
from jev_runtime.tasks import review
from tests.support import topics
from tests.support.serving import wait_until
from tests.support.ticket import REFUND

KEYS = "boss team=a, app team=a role=decide, eyes team=a role=review, rival team=b, bare key"
DECIDING = "POST (systemone.*|decisions|chat.*|files/.*)"
DOG = "dogs1 dogs2 dogs3 filler1 filler2 filler3"


@pytest.fixture
def teams(service, monkeypatch):
    monkeypatch.setenv("JEV_API_KEYS", KEYS)
    monkeypatch.setattr(review, "WRITE_DELAY_S", 0.1)
    service.restart()
    use(service, "boss")
    return service


def use(service, key):
    service.http.headers["Authorization"] = f"Bearer {key}"


def every_request(service, decision):
    """A valid request to each route that needs a key, about the task `pets`."""
    asking, example = {"model": "task:pets@1"}, example_of(DOG, {}).key
    bodies = {
        "/v1/systemone": asking | {"state": DOG},
        "/v1/systemone/batch": asking | {"states": [DOG]},
        "/v1/files/read": [{"text": DOG}],
        "/v1/files/write": {},
        "/v1/tasks/{name}/nearest": {"state": DOG},
        "/v1/tasks/{name}/erase": {"state": "a"},
        "/v1/tasks/{name}/examples/{example_id}": {"labels": {"topic": "cats"}},
        "/v1/decisions": asking | {"input": DOG},
        "/v1/chat/completions": asking | {"messages": [{"role": "user", "content": DOG}]},
        "/v1/feedback": {"decision_id": decision, "labels": {"topic": "cats"}},
        "/v1/tasks/{name}/examples": {"examples": topics.labelled(1, seed=9)},
        "/v1/tasks/{name}/review": {"states": ["new"]},
        "/v1/tasks/{name}/learn": {},
        "/v1/tasks/{name}/stop": {},
        "/v1/topics": {"states": [DOG]},
        "/v1/tasks/{name}/options": {"rename": {"cats": "kittens"}},
        "/v1/tasks/{name}/check": {"questions": {"q": REFUND}},
        "/v1/tasks/{name}/compare": {"baseline": 0},
        "/v1/tasks/{name}/promote": {"version": 1},
        "/v1/tasks/{name}/rollback": {"version": 1},
        "/v1/tasks/{name}/import": {},
        "/v1/tasks/{name}": {"questions": {"q": REFUND}},
    }
    # Those that would make a task come last.
    for route in sorted(
        service.app.routes, key=lambda route: ("PUT" in route.methods, "DELETE" in route.methods)
    ):
        if route.path not in OPEN_PATHS:
            [method] = route.methods
            body = bodies[route.path] if method in ("POST", "PUT") else None
            yield (
                method,
                route.path.format(name="pets", decision_id=decision, example_id=example),
                body,
            )


@pytest.mark.parametrize("outsider", ["rival", "bare key"])
def test_no_route_tells_another_team_anything_or_lets_it_change_anything(teams, outsider):
    def as_outsider(decision):
        use(teams, outsider)
        replies = [
            teams.http.request(m, path, json=body)
            for m, path, body in every_request(teams, decision)
        ]
        teams.call("DELETE", "tasks/pets")  # its own, which the walk made
        use(teams, "boss")
        return [(r.status_code, re.sub('"id":"[0-9a-f]{32}"', "", r.text)) for r in replies]

    def own_view():
        paths = ("/decisions", "", "/versions", "/examples")
        return [teams.call("GET", f"tasks/pets{path}") for path in paths]

    before_it_exists = as_outsider("0" * 32)
    teams.define(record=True)
    teams.learn([*topics.labelled(40), {"state": DOG, "labels": {"topic": "dogs"}}])
    decision = teams.decide(f"{DOG} again")["x_decision_id"]
    own = own_view()
    assert as_outsider(decision) == before_it_exists
    assert len(before_it_exists) >= 19 and own_view() == own
    [item] = teams.call("GET", "tasks/pets/review")["items"]
    assert item["decision_id"] == decision


@pytest.mark.parametrize(
    ("key", "allowed"),
    [
        ("app", rf"GET (me|models|tasks|tasks/pets|.*/versions|.*/traffic)|{DECIDING}"),
        ("eyes", rf"GET (?!.*export).*|{DECIDING}|POST (.*/nearest|topics)|\w+ feedback.*"),
    ],
)
def test_a_role_opens_just_its_routes(teams, key, allowed):
    teams.define(record=True)
    rows = topics.labelled(80)
    teams.learn([*rows, {"state": DOG, "labels": {"topic": "cats"}}])
    decision = teams.decide(DOG)["x_decision_id"]
    use(teams, key)
    for path in ("", "/pets", "/pets/versions"):
        assert (DOG in teams.http.get(f"/v1/tasks{path}").text) == (key == "eyes")
    for method, path, body in every_request(teams, decision):
        expected = 200 if re.fullmatch(allowed, f"{method} {path[4:]}") else 403
        expected = 422 if path.endswith("files/write") else expected  # it takes no JSON
        assert teams.http.request(method, path, json=body).status_code == expected, path


def test_a_new_key_keeps_its_teams_tasks_or_takes_over_a_bare_keys(teams, monkeypatch):
    teams.define("ours")
    use(teams, "bare key")
    teams.define("mine")
    digest = hashlib.sha256(b"bare key").hexdigest()
    monkeypatch.setenv("JEV_API_KEYS", f"new team=a, heir team=key:{digest}")
    teams.restart()
    for key, name in (("new", "ours"), ("heir", "mine")):
        use(teams, key)
        assert [task["name"] for task in teams.call("GET", "tasks")["tasks"]] == [name]


@pytest.mark.parametrize(
    "keys",
    [
        "s3cret role=admin",
        "s3cret team=a rol=decide",
        "s3cret rate=0",
        "s3cret, s3cret role=decide",
    ],
)
def test_a_slip_in_a_grant_stops_the_start_and_shows_no_secret(monkeypatch, keys):
    monkeypatch.setenv("JEV_API_KEYS", keys)
    with pytest.raises(BadSettings, match="entry") as error:
        Keys(None)
    assert "s3cret" not in str(error.value)


def test_a_rate_limits_its_own_key_alone(service, monkeypatch):
    monkeypatch.setenv("JEV_API_KEYS", "slow rate=0.001, other")
    service.restart()
    statuses = []
    for key in ("slow", "slow", "other", "other"):
        use(service, key)
        statuses.append(service.http.get("/v1/models").status_code)
    assert statuses == [200, 429, 200, 200]


def test_one_keys_stalled_uploads_lock_out_no_other(teams):
    teams.restart(replicas={"ingress": {"max_ongoing_requests": 8}})
    head = b"POST /v1/systemone HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer rival\r\n"
    asked = {"state": "s", "questions": {"q": REFUND}}
    with ExitStack() as stalled:
        for _ in range(12):
            connection = stalled.enter_context(socket.create_connection(teams.socket.getsockname()))
            connection.sendall(head + b"Content-Length: 99\r\n\r\n{")
        wait_until(lambda: teams.app.state.traffic.ongoing == 8, 10)
        teams.call("POST", "systemone", asked)
        use(teams, "rival")
        teams.call("POST", "systemone", asked, 429)


def test_a_queue_is_shared_yet_bounded():
    queue, held = FairQueue("full"), ExitStack()

    def take(key):
        """As many places as it can."""
        token, taken = current_key.set(key), 0
        try:
            while True:
                held.enter_context(queue.place(100))
                taken += 1
        except Overloaded:
            return taken
        finally:
            current_key.reset(token)

    assert [take(b"flood"), take(b"light")] == [100, 50]
    held.close()
    assert take(b"flood") == 50, "room is kept for a key that was just here"
    assert sum(take(bytes([number])) for number in range(50)) <= 150


@pytest.mark.parametrize(
    ("keys", "heir"),
    [
        ("a team=x, b team=x", "a"),
        ("a team=x, b team=y inherits=true", "b"),
        ("a team=x, b team=y", None),
    ],
)
def test_tasks_made_without_keys_go_to_the_only_team_or_the_named_one(
    taught, monkeypatch, caplog, keys, heir
):
    monkeypatch.setenv("JEV_API_KEYS", f"{keys}, c team=x")
    taught.restart()
    for key, team in (("b", "x" if heir == "a" else "y"), ("c", "x")):
        use(taught, key)
        inherits = team == {"a": "x", "b": "y"}.get(heir)
        wait_until(lambda has=inherits: len(taught.call("GET", "tasks")["tasks"]) == has, 30)
        taught.call("POST", "systemone", {"model": "task:pets", "state": DOG}, 404 - 204 * inherits)
    assert ("inherits=true" in caplog.text) == (heir is None)
