"""Settings move from versions to their task, and labels keep where they came from.

Earlier labels did not record their options or their teacher. Both are taken from the version that
was the newest when the label came.
"""

import json
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from alembic import op

from jev_runtime.core.digests import digest_of

revision, down_revision = "3", "2"

SETTINGS = {"max_error": None, "record": False, "teacher": None, "audit": 0.05}


def upgrade() -> None:
    for table, name, kind in (
        ("tasks", "settings", sa.Text()),
        ("tasks", "risk", sa.Text()),
        ("tasks", "outdated", sa.Boolean()),
        ("versions", "automatic", sa.Boolean()),
        ("versions", "pinned", sa.Double()),
        ("examples", "offered", sa.Text()),
        ("examples", "corrected", sa.Text()),
        ("feedback", "offered", sa.String(32)),
        ("feedback", "teacher", sa.Text()),
    ):
        op.add_column(table, sa.Column(name, kind))
    op.create_table(
        "option_sets",
        sa.Column(
            "task", sa.String(32), sa.ForeignKey("tasks.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("digest", sa.String(32), primary_key=True),
        sa.Column("options", sa.Text, nullable=False),
    )
    db, metadata = op.get_bind(), sa.MetaData()
    metadata.reflect(db)
    for task in db.execute(sa.select(metadata.tables["tasks"])).all():
        _upgrade_task(db, metadata.tables, task)


def _upgrade_task(db: sa.Connection, tables: Mapping[str, sa.Table], task: Any) -> None:
    tasks, versions, examples, feedback = (
        tables[name] for name in ("tasks", "versions", "examples", "feedback")
    )
    query = sa.select(versions.c.number, versions.c.created, versions.c.manifest)
    history = db.execute(query.where(versions.c.task == task.id).order_by(versions.c.number)).all()
    definitions = {row.number: json.loads(row.manifest).get("definition", {}) for row in history}

    settings = {key: definitions[task.version].get(key, usual) for key, usual in SETTINGS.items()}
    reads = {
        key: value for key, value in json.loads(task.reads or "{}").items() if key != "read_method"
    }
    [serving] = (json.loads(row.manifest) for row in history if row.number == task.version)
    outdated = bool(settings["max_error"] and serving.get("learned"))
    db.execute(
        sa.update(tasks)
        .where(tasks.c.id == task.id)
        .values(settings=json.dumps(settings), reads=json.dumps(reads), outdated=outdated)
    )
    automatic = versions.c.task == task.id, versions.c.note.startswith("By itself")
    db.execute(sa.update(versions).where(*automatic).values(automatic=True))

    option_sets: dict[str, str] = {}
    for place, row in enumerate(history):
        definition, offered = definitions[row.number], {}
        for id_, question in definition.get("questions", {}).items():
            if question["type"] == "set":  # only there does a missing option say something
                offered[id_] = digest_of(options := list(question["criteria"]))
                option_sets[offered[id_]] = json.dumps(options)

        def since(table: sa.Table, start: float = row.created if place else -1) -> Any:
            """A later version's pass overwrites what came after it."""
            return sa.update(table).where(
                table.c.task == task.id, sa.func.coalesce(table.c.created, 0) >= start
            )

        if place and definition == definitions[history[place - 1].number]:
            continue
        db.execute(since(examples).values(offered=json.dumps(offered)))
        for id_, digest in offered.items():
            db.execute(
                since(feedback).where(feedback.c.question == digest_of(id_)).values(offered=digest)
            )
        if teacher := definition.get("teacher"):
            db.execute(since(feedback).where(feedback.c.source == "model").values(teacher=teacher))
    for digest, text in option_sets.items():
        db.execute(
            sa.insert(tables["option_sets"]).values(task=task.id, digest=digest, options=text)
        )
