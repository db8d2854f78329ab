import datetime
import json

import openpyxl
import pytest

from jev_runtime.core.errors import BadInput
from jev_runtime.files.inputs import open_table
from jev_runtime.files.question_file import questions_of, read_questions
from jev_runtime.files.table import Hints

CLEAN = 'id,text\n007,"Café, €5; ""ok"""\n8,plain\n'
ROWS = [["007", 'Café, €5; "ok"'], ["8", "plain"]]


@pytest.fixture
def read(tmp_path):
    def read(data, name="in.csv", wanted=("text",), **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        table = open_table(tmp_path / name, Hints(wanted, **options))
        assert all(map(table.column, wanted))
        rows = [row.error or list(row.cells.values()) for row in table.rows()]
        assert table.count == len(rows)
        read.account = table.account
        return rows

    return read


@pytest.mark.parametrize("wanted", [["text"], []])
@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("id,text", "ID, Text "),
        f"Tickets of May\n\n{CLEAN}\n,\n",
        f"Tickets,\n{CLEAN}",
        'sep=;\r\nid;text;\r\n007;"Café, €5; ""ok""";\r\n8;plain;\r\n',
        'id\ttext\n007\tCafé, €5; "ok"\nid\ttext\n8\tplain',
    ],
)
def test_a_csv_as_people_save_it(read, data, wanted):
    assert read(data, wanted=wanted) == ROWS


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Верните деньги за заказ"),
        ("cp1254", "Kargom hâlâ gelmedi, lütfen paramı iade edin"),
        ("cp1250", "Proszę o zwrot pieniędzy za zamówienie"),
        ("cp932", "注文した商品がまだ届いていません"),
    ],
)
def test_an_older_encoding_is_read_and_named(read, caplog, encoding, text):
    assert read(f"id;text\n1;{text}\n".encode(encoding)) == [["1", text]]
    assert "is not UTF-8; reading it as" in caplog.text


def test_an_accent_far_down_a_file_counts(read):
    assert read("text\n" + f"{'plain ' * 100}\n" * 500 + "café\n")[-1] == ["café"]


def test_a_lone_column_keeps_its_commas(read):
    assert read('text\none, two\n"three, four"\n') == [["one, two"], ["three, four"]]


def test_a_broken_row_spoils_no_other(read):
    rows = read('id,text\n1,"open\n2,fine\n3,one,two\n4,"two\nlines"\n5,"Good" day\n6\n')
    assert rows == [
        "its quotes do not pair up",
        ["2", "fine"],
        "it has more cells than the header; left over: ['two']",
        ["4", "two\nlines"],
        ["5", '"Good" day'],
        ["6", None],
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"id,body\n1,x\n", "no column 'text'; the file has 'id', 'body'"),
        (b"Text,TEXT\n1,x\n", "could mean"),
        (b"PK\x03\x04broken", "cannot be read as xlsx"),
    ],
)
def test_what_cannot_be_read_is_named(read, data, cause):
    with pytest.raises(BadInput, match=cause):
        read(data)


@pytest.mark.parametrize("wanted", [["text"], []])
@pytest.mark.parametrize(
    ("name", "data", "rows"),
    [
        (
            "in.tsv",
            "text\tpet\nbig, old, grey\tcat\nsmall, new, red\tfish\n",
            [["big, old, grey", "cat"], ["small, new, red", "fish"]],
        ),
        ("in.csv", "text\nLate, again\nBroken, as ever\n", [["Late, again"], ["Broken, as ever"]]),
        ("in.csv", ",text\n0,a\n1,TEXT\n2,b\n", [["0", "a"], ["1", "TEXT"], ["2", "b"]]),
        ("in.csv", "text;price, net\na;1,5\nb;2\n", [["a", "1,5"], ["b", "2"]]),
        ("in.csv", "Tickets of May\nid,text\n1,a\n", [["1", "a"]]),
        ("in.csv", "Text,\nid,text\n1,a\n2,b\n", [["1", "a"], ["2", "b"]]),
        ("in.csv", "Sent by,Ann,,\na,b,c,text\n1,2,3,4\n", [["1", "2", "3", "4"]]),
        ("in.json", '{"id": {"0": 1, "1": 2}, "text": {"0": "a", "1": "b"}}', [[1, "a"], [2, "b"]]),
        ("in.json", '{"0": {"text": "a"}, "1": {"text": "b"}}', [["a"], ["b"]]),
        ("in.json", '{"text": ["a", "b"]}', [["a"], ["b"]]),
        ("in.json", '{"rows": [{"text": "a"}, {"text": "b"}]}', [["a"], ["b"]]),
        ("in.json", '{"id": 1, "text": "a"}', [[1, "a"]]),
        ("in.jsonl", '{"text": ["a", "b"]}', [[["a", "b"]]]),
    ],
)
def test_no_row_is_lost_or_blended(read, name, data, rows, wanted):
    assert read(data, name, wanted) == rows


def test_a_cell_that_is_the_wanted_name_is_not_taken_for_the_header(read):
    with pytest.raises(BadInput, match="--header-line"):
        read("id,body\n1,a\n2,text\n3,b\n")
    with pytest.raises(BadInput, match="--header-line"):
        read("notes\na;b\nc;d\n", wanted=[])
    assert read("notes\na;b\nc;d\n", wanted=[], header_line=2) == [["c", "d"]]
    assert read("notes\na;b\nc;d\n", wanted=[], header_line=1) == [["a;b"], ["c;d"]]


def test_comments_may_stand_above_a_header_that_is_named(read):
    assert read("# Exported in May\n# By the shop\ntext\nLate\n") == [["Late"]]


def test_a_file_without_a_header_keeps_its_first_row(read):
    assert read("Late, again\nFine\n", wanted=["column_1"], header_line=0) == [
        ["Late, again"],
        ["Fine"],
    ]
    assert read("a,1\nb,2\n", wanted=["column_2"], header_line=0) == [["a", "1"], ["b", "2"]]


def test_quotes_that_swallow_rows_are_named_and_can_be_turned_off(read, caplog):
    data = 'id\ttext\n1\t"So slow\n2\tFine\n3\tA 12" one would do"\n'.replace('12" ', "")
    assert len(read(data, "in.tsv")) == 1
    assert "lines 2 to 4 make one row" in caplog.text
    assert read.account.endswith("rows of several lines: line 2")
    assert [text for _, text in read(data, "in.tsv", quotes=False)] == [
        '"So slow',
        "Fine",
        'A one would do"',
    ]


def test_every_line_is_accounted_for(read):
    assert read("Report\n\nid,text\n1,a\n,\nid,text\n2,b\n") == [["1", "a"], ["2", "b"]]
    assert read.account == "commas; header: lines 3, 6; title: line 1; blank: lines 2, 5"


def test_json_lines_and_arrays(read):
    objects = [{"id": id_, "text": text} for id_, text in ROWS]
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, objects))
    assert read(lines, "in.jsonl") == read(json.dumps(objects, indent=2), "in.json") == ROWS
    *good, bad = read(lines + '\n{"text": cut', "in.jsonl")
    assert (good, bad.endswith('{"text": cut')) == (ROWS, True)


def test_a_workbook_with_a_cover_sheet_and_a_title(read, tmp_path):
    book, day = openpyxl.Workbook(), datetime.datetime(2026, 5, 1)
    book.active.append(["Read me"])
    sheet = book.create_sheet("data")
    for row in (["Tickets"], [], [None, "Day", "Text"], [None, day, "a_x000D_\nb"], []):
        sheet.append(row)
    book.save(tmp_path / "book")
    assert read((tmp_path / "book").read_bytes(), "in.xlsx") == [[day, "a\r\nb"]]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "book")
    with pytest.raises(BadInput, match="--sheet"):
        read((tmp_path / "book").read_bytes(), "in.xlsx")


def test_yaml_words_stay_words(tmp_path):
    (tmp_path / "q.yaml").write_text(
        "a: {type: choice, alone: true, criteria: {yes: , NO: Norway, 1.10: }}\n"
        "b: {type: noul, criteria: {true: spam}}\nc: {type: score, criteria: [1, 2]}\n"
    )
    questions = questions_of(asked := read_questions(tmp_path / "q.yaml"))
    assert asked["a"]["criteria"] == {"yes": None, "NO": "Norway", "1.10": None}
    assert (questions["b"].options[0].description.text, asked["c"]["criteria"]) == (
        "spam",
        ["1", "2"],
    )
    (tmp_path / "q.yaml").write_text("a: {type: noul, instuctions: Spam}")
    with pytest.raises(BadInput, match="instuctions"):
        read_questions(tmp_path / "q.yaml")
