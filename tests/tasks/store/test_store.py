import asyncio
import json
import subprocess
import sys
import time
from asyncio import run
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import alembic.command
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from jev_runtime.core.digests import digest_of
from jev_runtime.core.errors import BadSettings, InvalidRequest, RequestError, Unavailable
from jev_runtime.learning.examples import Draw, Example, Feedback
from jev_runtime.learning.options import OptionChange
from jev_runtime.learning.task_file import StoredModel
from jev_runtime.settings.sections import LimitSettings, RelearnSettings
from jev_runtime.tasks.store import store as store_module
from jev_runtime.tasks.store.database import Database, _alembic
from jev_runtime.tasks.store.decisions import Decisions, Recorded
from jev_runtime.tasks.store.options import Relabelling
from jev_runtime.tasks.store.queries import TaskName, is_learning
from jev_runtime.tasks.store.store import Store
from jev_runtime.tasks.store.tables import metadata, weights
from jev_runtime.tasks.store.tops import CHECKPOINT

NAME, STORED = TaskName("", "t"), StoredModel("{}", b"\0\xff")
PLAIN, FOLLOWS = (
    {"settings": json.dumps({"record": on, "teacher": "t" * on}), "follows": on}
    for on in (False, True)
)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.system)])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/new folder/store.db"
    return request.getfixturevalue("postgresql").new_database()


@pytest.fixture
def open_(url):
    opened = []

    def open_(**limits):
        opened.append(Store(url, LimitSettings(**limits)))
        return opened[-1]

    yield open_
    for store in opened:
        store.database.close()


def with_task(store):
    run(store.add_version(NAME, STORED, PLAIN))
    return store


def example(number, **labels):
    return Example(f"{number:04}", json.dumps(f"é\0 {number}", ensure_ascii=False), labels)


def undated(examples):
    return [found._replace(created=0) for found in examples]


def connect(url):
    return sa.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
    ).begin()


def test_the_migrations_make_the_tables_as_they_are_declared(open_, url):
    open_().database.open()
    with connect(url) as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_replicas_that_start_at_once_all_get_a_working_store(url):
    program = (
        "import sys; from jev_runtime.tasks.store.database import Database; "
        "database = Database(sys.argv[1]); print(flush=True); input(); database.open()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    replicas = [subprocess.Popen([sys.executable, "-c", program, url], **pipes) for _ in range(3)]
    for replica in replicas:
        replica.stdout.readline()
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda replica: replica.communicate(b"\n"), replicas))
    assert [replica.returncode for replica in replicas] == [0, 0, 0]


def test_a_newer_schema_is_refused_untouched(open_, url):
    with_task(open_())
    with connect(url) as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '99'"))
    with pytest.raises(BadSettings, match=r"version 99.*upgrade"):
        open_().database.open()
    with pytest.raises(Unavailable):
        run(open_().delete(NAME))
    with connect(url) as connection:
        assert connection.execute(sa.text("SELECT * FROM alembic_version")).all() == [("99",)]
        assert connection.execute(sa.text("SELECT name FROM tasks")).all() == [("t",)]


def test_a_state_is_stored_once_with_its_latest_labels(open_):
    store = with_task(open_())
    assert run(
        store.add_examples(NAME, [example(1, a="x"), example(2, a="x"), example(1, b="y")])
    ) == (2, 0, 2, 0)
    assert run(store.add_examples(NAME, [example(1, a="x"), example(2, a="z")])) == (0, 1, 2, 0)
    stored = run(open_().examples_of(run(store.task(NAME)).id))
    assert undated(stored) == [example(1, a="x", b="y"), example(2, a="z")]


def test_uploads_that_overlap_in_time_and_content_lose_and_repeat_nothing(open_):
    stores = [with_task(open_()), open_()]

    async def upload():
        calls = (
            stores[n % 2].add_examples(
                NAME, [example(i, **{f"q{n}": "x"}) for i in range(n * 10, n * 10 + 30)]
            )
            for n in range(8)
        )
        return await asyncio.gather(*calls)

    assert sum(added.new for added in run(upload())) == 100
    task = run(stores[0].task(NAME))
    assert task.examples == 100
    assert sum(len(found.labels) for found in run(stores[0].examples_of(task.id))) == 240


@pytest.mark.parametrize("limit", [{"task_examples": 2}, {"task_bytes": 30}])
def test_a_call_over_a_limit_stores_nothing(open_, limit):
    store = with_task(open_(**limit))
    run(store.add_examples(NAME, [example(1, a="x")]))
    with pytest.raises(InvalidRequest, match="the limit is"):
        run(store.add_examples(NAME, [example(1, a="y"), example(2, a="y"), example(3, a="y")]))
    assert undated(run(store.examples_of(run(store.task(NAME)).id))) == [example(1, a="x")]


def test_tasks_are_limited_for_each_key_and_old_versions_are_dropped(open_):
    store = with_task(open_(tasks=1, task_versions=2))
    with pytest.raises(InvalidRequest, match="2 tasks"):
        run(store.add_version(TaskName("", "other"), STORED, PLAIN))
    run(store.add_version(TaskName("aa", "t"), STORED, PLAIN))
    assert [task.name for task in run(store.tasks_of(""))] == ["t"]
    with_task(with_task(store))
    assert [row.number for row in run(store.history(NAME))] == [1, 2]


def test_a_rollback_never_reuses_a_number(open_):
    store = with_task(with_task(open_()))
    run(store.serve(NAME, 0))
    assert run(store.version(NAME)).number == 0
    with pytest.raises(RequestError, match="version 7"):
        run(store.serve(NAME, 7))
    newest = run(with_task(store).version(NAME))
    assert (newest.number, newest.tensors) == (2, STORED.tensors)


def test_versions_share_equal_weights_until_the_last_is_dropped(open_):
    def held():
        return run(
            store.database.run(lambda db: db.scalars(sa.select(weights.c.data)).all(), False)
        )

    store = with_task(with_task(open_(task_versions=2)))
    assert held() == [STORED.tensors]
    for _ in range(2):
        run(store.add_version(NAME, StoredModel("{}", b"new"), PLAIN))
    assert held() == [b"new"]


def test_a_change_of_options_reaches_every_table(open_):
    store = with_task(open_())
    run(store.add_version(NAME, STORED, FOLLOWS))
    task, decisions = run(store.task(NAME)).id, Decisions(store.database, LimitSettings())
    run(store.add_examples(NAME, [example(1, a="x", b="x"), example(2, a="y")]))
    answers = json.dumps({"a": {"answer": "x"}})
    made = [
        Recorded(f"{n:032}", time.time(), 1, "k", '"t"', answers, None, 0, "") for n in range(2)
    ]
    taught = Feedback(made[0].id, "a", "model", 1, "k", '"t"', "x", True, Draw.RANDOM, ("x", "y"))
    run(decisions.record(task, made[:1], [taught], None, 1))
    change = OptionChange(question="a", rename={"x": "y", "y": "x"})
    run(store.add_version(NAME, STORED, FOLLOWS, relabelling=Relabelling(change)))
    run(decisions.record(task, made[1:], [], None, 1))  # it was in a queue meanwhile
    assert [one.labels for one in run(store.examples_of(task))] == [
        {"a": "y", "b": "x"},
        {"a": "x"},
    ]
    assert [(r.label, r.offered) for r in run(decisions.feedback_of(task))] == [("y", ("y", "x"))]
    rows = run(decisions.page(task, 0, time.time(), "g", 9))
    assert [json.loads(row.answers)["a"]["answer"] for row, _ in rows] == ["y", "y"]


def test_deleting_leaves_nothing_behind(open_, url):
    store = with_task(open_())
    run(store.add_examples(NAME, [example(1, a="x")]))
    id_ = run(store.task(NAME)).id
    run(store.keep_computed(id_, "m", {"k": b"v"}))
    assert run(store.computed_by(id_, "m")) == {"k": b"v"}
    run(store.delete(NAME))
    run(store.keep_computed(id_, "m", {"late": b"v"}))
    with connect(url) as connection:
        assert not any(connection.execute(t.select()).all() for t in metadata.sorted_tables)


def test_a_run_that_tunes_outlives_its_learner_and_leaves_only_the_tops_in_use(
    open_, url, monkeypatch
):
    store = with_task(open_())
    run(store.add_examples(NAME, [example(1, a="x")]))
    run(store.request_learning(NAME, "{}", '{"tune": true}'))
    [id_] = run(store.waiting())
    monkeypatch.setattr(store_module, "CLAIM_S", -1)
    dead = run(store.claim(id_))
    for data in (b"early", b"late"):
        run(store.keep_top(dead, CHECKPOINT, data))
    assert (is_learning(run(store.task(NAME))), run(store.waiting())) == (True, [id_])

    monkeypatch.undo()
    alive = run(store.claim(id_))
    run(store.keep_top(dead, CHECKPOINT, b"stale"))
    assert (alive.tuning, alive.deaths, run(store.checkpoint(id_))) == (
        '{"tune": true}',
        1,
        b"late",
    )
    for digest in ("used", "used", "unused"):
        run(store.keep_top(alive, digest, b"weights"))
    run(store.publish(alive, STORED._replace(top="used")))
    run(store.release(alive, None))
    with connect(url) as connection:
        assert [row.digest for row in connection.execute(metadata.tables["tops"].select())] == [
            "used"
        ]
    assert (run(store.top("used")), run(store.waiting())) == (b"weights", [])


def test_one_learner_gets_a_task_and_only_while_it_holds_it_can_it_publish(open_, monkeypatch):
    store = with_task(open_())
    run(store.add_examples(NAME, [example(1, a="x")]))
    run(store.request_learning(NAME, "{}"))
    [id_] = run(store.waiting())

    async def race():
        return await asyncio.gather(*(open_().claim(id_) for _ in range(3)))

    [dead] = filter(None, run(race()))
    monkeypatch.setattr(store_module, "CLAIM_S", -1)
    run(store.renew(dead, "{}"))
    assert is_learning(run(store.task(NAME)))

    monkeypatch.undo()
    alive = run(store.claim(id_))
    assert (run(store.renew(dead, "{}")), run(store.renew(alive, "{}"))) == (False, True)
    run(store.publish(dead, STORED))
    assert run(store.task(NAME)).version == 0
    run(store.publish(alive, STORED))
    assert run(store.task(NAME)).version == 1


@pytest.mark.parametrize("url", ["mysql://a:secret@b/c", "sqlite://", "sqlite:///:memory:", "x.db"])
def test_other_urls_are_refused(url):
    with pytest.raises(BadSettings, match="write sqlite:///FILE"):
        Database(url)


def write_schema(url, revision, *inserts):
    if url.startswith("sqlite"):
        Path(sa.make_url(url).database).parent.mkdir()
    with connect(url) as connection:
        alembic.command.upgrade(_alembic(connection), revision)
        for statement in inserts:
            connection.execute(sa.text(f"INSERT INTO {statement}"), {"tensors": b"ab"})


def test_a_store_of_schema_1_opens_whole(open_, url):
    store = open_()
    write_schema(
        url,
        "1",
        "tasks (id, tenant, name, version, examples, bytes, wanted) "
        "VALUES ('i', '', 't', 3, 1, 3, false)",
        "versions VALUES ('i', 3, 1.5, 'learned', '{}', :tensors)",
        """examples VALUES ('i', 'k', '"s"', '{"q": "x"}')""",
    )
    assert (run(store.task(NAME)).all_examples, run(store.version(NAME)).tensors) == (1, b"ab")
    assert run(store.examples_of("i")) == [Example("k", '"s"', {"q": "x"})]
    assert run(store.add_examples(NAME, [example(1, q="y")])).examples == 2


def test_a_store_of_schema_2_gains_settings_and_its_labels_origins(open_, url):
    def version(number, tags, **settings):
        questions = {"q": {"type": "set", "criteria": dict.fromkeys(tags)}}
        manifest = json.dumps({"definition": {"questions": questions, **settings}})
        fields = f"{number}, {10 * number}, 'defined', '{manifest}'"
        return f"versions VALUES ('i', {fields}, :tensors, NULL)"

    def label(when):
        fields = f"'{when:032}', '{digest_of('q')}', 'model', {when}, 'f{when}'"
        return f"""feedback VALUES ('i', {fields}, '"s"', '{{"q": []}}', true, 1)"""

    store = open_()
    write_schema(
        url,
        "2",
        "tasks (id, tenant, name, version, examples, bytes, wanted, reads) "
        """VALUES ('i', '', 't', 2, 2, 6, false, '{"read_method": 3, "steps": 2}')""",
        version(1, "ab", teacher="first"),
        version(2, "abc", teacher="second", max_error=0.1),
        *(f"""examples VALUES ('i', 'k{n}', '"s"', '{{"q": []}}', {n})""" for n in (15, 25)),
        *map(label, (15, 25)),
    )
    task, old, new = run(store.task(NAME)), tuple("ab"), tuple("abc")
    assert json.loads(task.settings) == {
        "max_error": 0.1,
        "record": False,
        "teacher": "second",
        "audit": 0.05,
    }
    assert json.loads(task.reads) == {"steps": 2}
    assert [one.offered["q"] for one in run(store.examples_of("i"))] == [old, new]
    labels = run(Decisions(store.database, LimitSettings()).feedback_of("i"))
    assert [(one.offered, one.teacher) for one in labels] == [(old, "first"), (new, "second")]


def test_decisions_are_reviewed_corrected_and_erased(open_):
    store = with_task(open_())
    run(store.add_version(NAME, STORED, FOLLOWS))
    decisions, task = (
        Decisions(store.database, LimitSettings(task_decisions=4)),
        run(store.task(NAME)).id,
    )
    made = [
        Recorded(
            f"{n:032}", time.time(), 1, f"k{n}", f'"é {n}"', "{}", "due" if n < 2 else None, n, "r"
        )
        for n in range(5)
    ]
    taught = Feedback(made[4].id, "q\0", "model", 1, "k4", made[4].state, "x", True, Draw.RANDOM)
    run(decisions.record(task, made, [taught], lambda row: {"drift": "{}"}))
    audited, offered = [], {"q": ("asked", "unasked")}

    def audit(row, labelled):
        audited.extend(labels for _, labels in labelled)
        return {"alarms": '{"message": ""}'}

    run(decisions.correct(NAME, made[1].id, {"q": "unasked"}, offered, audit))
    run(decisions.rank(task, {made[3].id: (0.5, "s")}))
    with ThreadPoolExecutor() as threads:
        taken = list(
            threads.map(lambda _: run(decisions.hand_out(NAME, 1, 2, None, audit)), range(2))
        )
    assert sorted([row.key for row, _ in items] for items in taken) == [["k0", "k3"], ["k2", "k4"]]
    run(decisions.correct(NAME, made[0].id, {"q": "asked"}, offered, audit))
    assert (audited, len(run(store.with_alarms()))) == ([{"q": "unasked"}, {"q": "asked"}], 1)
    assert run(store.due_to_learn(RelearnSettings(after_labels=3))) == [task]
    assert run(decisions.owner("", made[0].id)).name == "t"
    run(decisions.expire())
    assert len(run(decisions.page(task, 0, time.time(), "g", 9))) == 4
    assert run(store.erase(NAME, decision=made[0].id))
    assert [row.label for row in run(decisions.feedback_of(task))] == ["x", "unasked"]
    assert run(store.task(NAME)).all_examples == 2
    assert run(decisions.upload(NAME, [made[2]._replace(id="other")])) == 0


def test_one_example_is_relabelled_and_removed_with_its_size(open_):
    store = with_task(open_())
    run(store.add_examples(NAME, [example(1, a="x", b="y")]))
    before = run(store.task(NAME))
    run(store.add_examples(NAME, [example(2, a="x")]))
    run(store.relabel(NAME, "0001", {"a": "z"}, {"a": ("x", "z")}))
    run(store.erase(NAME, key="0002"))
    corrected = {"offered": {"a": ("x", "z")}, "corrected": {"a"}}
    assert undated(run(store.examples_of(before.id))) == [
        example(1, a="z", b="y")._replace(**corrected)
    ]
    after = run(store.task(NAME))
    assert (after.examples, after.bytes) == (before.examples, before.bytes)


def test_a_task_does_not_learn_by_itself_in_the_middle_of_an_upload(open_, monkeypatch):
    store, when = open_(), RelearnSettings(after_labels=2)
    run(store.add_version(NAME, STORED, FOLLOWS))
    run(store.add_examples(NAME, [example(number, q="a") for number in range(3)]))
    monkeypatch.setattr(store_module, "UPLOAD_GAP_S", 300)
    assert run(store.due_to_learn(when)) == []
    monkeypatch.setattr(store_module, "UPLOAD_GAP_S", 0)
    assert len(run(store.due_to_learn(when))) == 1
