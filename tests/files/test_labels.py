"""Labels as people and their tools save them."""

import json
import unicodedata

import numpy as np
import openpyxl
import pandas
import polars
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jev_runtime.core.errors import BadInput
from jev_runtime.files.frames import labelled_frame
from jev_runtime.files.input_file import InputFile
from jev_runtime.files.labelled import LabelReader
from jev_runtime.files.table import Hints
from jev_runtime.files.teaching import examples_in, questions_for


def taught(file, existing=None, **options):
    """The question's type, and each example's label."""
    reader = LabelReader(file)
    asked = questions_for(reader, {"q": existing} if existing else {}, **options)
    examples = examples_in(reader, asked).examples
    return asked["q"]["type"], [example["labels"]["q"] for example in examples]


def frame_of(cells):
    return pandas.DataFrame({"text": [f"text {n}" for n in range(len(cells))], "pet": cells})


@pytest.fixture
def read(tmp_path):
    def read(data, name="in.csv", wanted=("text",), **options):
        path = tmp_path / name
        if isinstance(data, str):
            path.write_text(data)
        elif name == "in.csv":
            frame_of(data).to_csv(path, index=False)
        elif data:
            rows = ({"text": f"text {n}", "pet": cell} for n, cell in enumerate(data))
            path.write_text("\n".join(map(json.dumps, rows)))
        label = "label" if name == "in.txt" else "pet"
        return taught(InputFile.open(path, Hints(wanted), {"q": label}), **options)

    return read


@pytest.mark.parametrize(
    "cells",
    [
        ["B", "B-", "B+", "-B"],
        ["7", "07", "007", "7.0"],
        ["1.1", "1.10"],
        ["C", "C#", "C++"],
        ["big_dog", "big dog", "big-dog"],
        ["Maße", "Masse", "x2", "x²"],
        ["None", "[Bug]", "(other)"],
        ["N", "T"],
        ["0", "1"],
        ["Yes, a lot", "Yes, a little", "Never"],
        ["Food, drink", "Travel", "Food, drink"],
    ],
)
def test_labels_that_differ_stay_apart_and_whole(read, cells):
    assert read(cells) == ("choice", cells)


def test_spellings_of_one_label_are_merged_and_named(read, caplog):
    cells = ["café noir", "café noir", "CAFE\u0301  Noir", "\u200bcafé\xa0noir", "tea"]
    assert read(cells) == ("choice", ["café noir"] * 4 + ["tea"])
    assert "(1) as 'café noir'" in caplog.text


def test_a_likely_typo_is_named_and_kept_apart(read, caplog):
    assert read(["hamster"] * 3 + ["hamstre", "cat"])[1][3] == "hamstre"
    assert "'hamstre' (1) may be a typo for 'hamster' (3)" in caplog.text


def test_yes_and_no_in_any_words_make_one_question(read):
    cells = ["True", "y", "1", "NO", "f", "0.0"]
    assert read(cells) == ("noul", ["yes"] * 3 + ["no"] * 3)


def test_whole_numbers_that_pandas_wrote_as_floats_are_whole_again(read):
    assert read([3, None, 12]) == ("choice", ["3", "12"])


@pytest.mark.parametrize("nothing", ["NA", "#N/A", "#REF!", "NULL", "nan", "<NA>", "\\N"])
def test_a_cell_that_says_it_has_no_value_is_left_out_unless_named(read, caplog, nothing):
    assert read(["cat", nothing, "dog"]) == ("choice", ["cat", "dog"])
    assert f"{nothing!r} (1)" in caplog.text
    assert read(["cat", nothing, "dog"], options=[nothing])[1] == ["cat", nothing, "dog"]
    assert read(["cat", nothing, "dog", "cat;dog"])[1] == [["cat"], ["dog"], ["cat", "dog"]]


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl"])
@pytest.mark.parametrize(
    "cells",
    [
        *(["cat", "dog", f"cat{mark}dog"] for mark in ("#", "; ", "|", ",", "\n")),
        [["cat"], ["dog"], ["dog", "cat"]],
        ["['cat']", "('dog',)", "['cat' 'dog']"],
        ["[cat]", "[dog]", "[cat, dog]"],
        ["{cat}", "{dog}", "{cat,dog}"],
        ["cat", "dog", 'c("cat", "dog")'],
        ["cat", "dog", {"choices": ["cat", "dog"]}],
        [{"cat": 1.0, "dog": 0.0}, {"cat": False, "dog": True}, {"cat": 1, "dog": 1}],
    ],
)
def test_tags_in_each_tools_form(read, cells, name):
    assert read(cells, name) == ("set", [["cat"], ["dog"], ["cat", "dog"]])


def test_a_known_tag_is_not_split(read):
    found = read(["Food, drink; C#", "C##a", "a"], tags=True, options=["Food, drink", "C#"])
    assert found[1] == [["Food, drink", "C#"], ["C#", "a"], ["a"]]


def test_a_repeated_column_is_one_set_and_no_part_of_the_text(read):
    data = "text,pet,pet\na,cat,\nb,,dog\nc,dog,cat\nd,,\n"
    assert read(data, wanted=()) == ("set", [["cat"], ["dog"], ["cat", "dog"], []])


def test_lists_of_zeros_and_ones_need_their_names(read):
    cells = [[1, 0, 0], [0, 1, 1]]
    with pytest.raises(BadInput, match="--option"):
        read(cells, "in.jsonl")
    assert read(cells, "in.jsonl", options=["z", "y", "x"]) == ("set", [["z"], ["y", "x"]])


def test_a_row_that_nobody_labelled_is_not_one_without_tags(read):
    assert read([["cat"], [], ["dog"]], "in.jsonl") == ("choice", ["cat", "dog"])
    assert read([["cat", "dog"], None, []], "in.jsonl") == ("set", [["cat", "dog"], []])


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["a;b", "c;b", "d"], "--no-tags or --tags"),
        (["Cards", "Cards, lost"], "--no-tags or --tags"),
        ([{"cat": 0.7}, {"cat": 0.1}], "is not a label"),
        ([[[0, 4, "PER"]], []], "is not a label"),
    ],
)
def test_an_ambiguous_form_is_refused(read, cells, said):
    with pytest.raises(BadInput, match=said):
        read(cells, "in.jsonl")
    if "tags" in said:
        assert (read(cells, tags=False)[1], read(cells, tags=True)[0]) == (cells, "set")


def test_a_later_file_extends_a_question_and_never_changes_its_type(read):
    existing = {"type": "choice", "criteria": {"big_dog": None, "B": None}}
    assert read(["Big Dog", "B-"], existing=existing)[1] == ["big_dog", "B-"]
    with pytest.raises(BadInput, match="takes one option"):
        read(["B;big_dog", "B"], existing=existing)


def test_prodigys_rejected_rows_are_left_out(read):
    rows = zip(
        "abcd", ["cat", "cat", "dog", "dog"], ["accept", "reject", "ignore", "accept"], strict=True
    )
    lines = (json.dumps({"text": t, "pet": pet, "answer": answer}) for t, pet, answer in rows)
    assert read("\n".join(lines), "in.jsonl") == ("choice", ["cat", "dog"])


def test_label_studios_export_leaves_out_what_was_skipped_or_disputed(read):
    def annotation(choice, **more):
        return {"result": [{"from_name": "pet", "value": {"choices": [choice]}}], **more}

    made = [
        [annotation("cat"), annotation("cat")],
        [annotation("cat"), annotation("dog")],
        [annotation("cat", was_cancelled=True)],
        [annotation("cat"), annotation("dog", ground_truth=True)],
    ]
    tasks = [{"data": {"text": f"t{n}"}, "annotations": some} for n, some in enumerate(made)]
    assert read(json.dumps(tasks), "in.json") == ("choice", ["cat", "dog"])


def test_fasttexts_lines(read):
    data = "__label__cat purrs, softly\n\n__label__dog __label__cat both\nno label\n"
    assert read(data, "in.txt") == ("set", [["cat"], ["cat", "dog"]])


def test_a_merged_cell_labels_each_of_its_rows_and_codes_keep_their_zeros(read, tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (["Pets"], ["text", "pet"], ["a", "cat"], ["b"], ["c"], ["d", 42]):
        sheet.append(row)
    sheet.merge_cells("A1:B1")
    sheet.merge_cells("B3:B4")
    sheet["B6"].number_format = "0000"
    book.save(tmp_path / "in.xlsx")
    assert read(None, "in.xlsx") == ("choice", ["cat", "cat", "0042"])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("in.csv", "text,pet\na,cat\nb,dog\nHi, there,cat\n"),
        ("in.jsonl", '{"text":"a","pet":"cat"}\n\n{"text":"b","pet":"dog"}\n{"text":"c",}\n'),
    ],
)
def test_a_broken_line_is_named_and_not_blamed_on_its_label(read, caplog, name, data):
    assert read(data, name) == ("choice", ["cat", "dog"])
    [notice] = caplog.messages
    assert notice.startswith("Leaving out line 4, which cannot be read")


@pytest.mark.parametrize(
    "data", ["sep=^\ntext^pet\na^cat\nb^dog\n", "Pets, in May\ntext;pet\na;cat\nb;dog\n"]
)
def test_the_delimiter_is_found_below_a_first_line(tmp_path, data):
    (path := tmp_path / "in.csv").write_text(data)
    assert InputFile.open(path, Hints(), {}).table.columns == ["text", "pet"]


@pytest.mark.parametrize("other", ["true_size", "pet_id"])
def test_another_label_does_not_become_text_unasked(read, other):
    rows = "".join(f"t{n},{'cat' if n % 2 else 'dog'},{n % 2}\n" for n in range(10))
    with pytest.raises(BadInput, match=f"'{other}' looks like a label.*--text-column"):
        read(f"text,pet,{other}\n{rows}", wanted=())


def test_the_columns_that_become_text_are_named(read, caplog):
    read("subject,body,pet\na,b,cat\nc,d,dog\n", wanted=())
    assert "Reading 'subject', 'body' as the text" in caplog.text


PIECES = ["a", "A", "é", "e\u0301", "e", "ß", "ss", "0", "1", "-", "+", "_", ".", " ", "\xa0", "#"]
LABELS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join).filter(str.strip)


@given(st.lists(LABELS, min_size=2, max_size=8))
def test_only_case_spacing_and_unicode_form_are_merged(labels):
    def meant(label):
        return unicodedata.normalize("NFD", label).lower().split()

    labels = [*labels, "other"]
    frame = labelled_frame(frame_of(labels)["text"], {"q": labels})
    _, options = taught(frame, tags=False)
    assert list(map(meant, options)) == list(map(meant, labels))
    assert len(set(options)) == len({tuple(meant(label)) for label in labels})


COLUMNS = st.one_of(
    st.lists(cells | st.none(), min_size=4, max_size=4)
    for cells in (
        LABELS | st.sampled_from(["NA", "a;e", "yes"]),
        st.booleans(),
        st.integers(0, 3),
        st.lists(st.sampled_from(["a", "b c", "d"]), max_size=2),
    )
)
TEXTS = st.lists(st.sampled_from([" a", "e\u0301\r\nb", "b, c", "", None]), min_size=4, max_size=4)
WRITERS = {
    "in.csv": lambda frame, path: frame.to_csv(path, index=False),
    "in.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "in.parquet": pandas.DataFrame.to_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_and_a_frame_of_one_table_give_the_same_examples(tmp_path, name):
    def outcome(file):
        try:
            reader = LabelReader(file)
            return examples_in(reader, questions_for(reader, {})).examples
        except BadInput:
            return None

    found = []

    @settings(max_examples=80)
    @given(TEXTS, COLUMNS)
    def check(texts, labels):
        table = {"id": np.arange(4), "text": texts, "pet": labels}
        WRITERS[name](frame := pandas.DataFrame(table), tmp_path / name)
        found.append(outcome(InputFile.open(tmp_path / name, Hints(["text"]), {"q": "pet"})))
        for same in (frame, frame.convert_dtypes(), polars.DataFrame(table)):
            assert outcome(labelled_frame(same["text"], {"q": same["pet"]})) == found[-1]

    check()
    assert sum(map(bool, found)) > 15
