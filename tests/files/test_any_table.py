"""A table that a common program wrote comes back with all its rows, or is refused."""

import csv

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jev_runtime.core.errors import BadInput
from jev_runtime.files.inputs import open_table
from jev_runtime.files.table import Hints, normalised

PIECES = ["a", "b", "text", "Text", "1", " ", ",", ", ", ";", "\t", "|", '"', "\n", "é", "=", "{"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@st.composite
def tables(draw):
    others = draw(st.lists(TEXTS.filter(str.strip), max_size=3, unique_by=normalised))
    names = draw(
        st.permutations(["text", *(name for name in others if normalised(name) != "text")])
    )
    row = st.lists(TEXTS, min_size=len(names), max_size=len(names))
    # A row of blanks and a second copy of the header are reported as such, not as rows.
    row = row.filter(lambda cells: "".join(cells).strip() and (len(names) == 1 or cells != names))
    return pd.DataFrame(draw(st.lists(row, min_size=1, max_size=6)), columns=names)


def with_csv(**options):
    def write(frame, path):
        with path.open("w", newline="") as file:
            csv.writer(file, **options).writerows([frame.columns, *frame.values])

    return write


def with_openpyxl(frame, path):
    book = openpyxl.Workbook()
    for row in (frame.columns, *frame.values):
        book.active.append(list(row))
    book.save(path)


WRITERS = {
    "plain.csv": with_csv(),
    "semicolons.csv": with_csv(delimiter=";"),
    "quoted.csv": with_csv(quoting=csv.QUOTE_ALL),
    "plain.tsv": with_csv(delimiter="\t"),
    "pandas.csv": pd.DataFrame.to_csv,
    "pandas.tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    "pandas.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    **{
        f"{orient}.json": lambda frame, path, orient=orient: frame.to_json(path, orient=orient)
        for orient in ("columns", "index", "records", "split", "table")
    },
    "pandas.parquet": pd.DataFrame.to_parquet,
    "pandas.xlsx": lambda frame, path: frame.to_excel(path),
    "openpyxl.xlsx": with_openpyxl,
}


@pytest.mark.parametrize("name", WRITERS)
def test_all_rows_come_back(tmp_path, name):
    outcomes = []

    @settings(max_examples=15 if name.endswith("xlsx") else 60)
    @given(tables(), st.sampled_from([[], ["text"]]))
    def check(frame, wanted):
        WRITERS[name](frame, tmp_path / name)
        try:
            table = open_table(tmp_path / name, Hints(wanted))
            column = table.column("text") if wanted else None
        except BadInput:
            outcomes.append(False)
            return
        outcomes.append(True)
        rows = list(table.rows())
        assert table.count == len(rows) == len(frame)
        if column:
            texts = [(row.cells[column] or "").strip() for row in rows]
            assert texts == [text.strip() for text in frame["text"]]

    check()
    assert sum(outcomes) > 0.8 * len(outcomes)
