import codecs
import gzip
import json

import pytest

from jev_runtime.server.body import zstd
from tests.support.scripted import ScriptedBackend, api_client
from tests.support.ticket import REFUND, TEAM, many_options

TEXT = json.dumps({"state": "Café", "questions": {"q": REFUND}}, ensure_ascii=False)
DATA = TEXT.encode()
COMPRESSORS = {"gzip": gzip.compress, "zstd": zstd.compress}


def send(content, limits=None, **headers):
    backend = ScriptedBackend()
    headers = {f"content-{name}": value for name, value in headers.items()}
    client = api_client(backend, limits=limits or {})
    response = client.post("/v1/systemone", content=content, headers=headers)
    return response, [context.state.text for context, _ in backend.rounds]


@pytest.mark.parametrize(
    ("content", "type_"),
    [
        (codecs.BOM_UTF8 + DATA, "application/json"),
        (DATA, 'Application/JSON; Charset="UTF-8"'),
        (DATA, "application/x-www-form-urlencoded"),
        (TEXT.encode("latin-1"), "application/json; charset=ISO-8859-1"),
        (TEXT.encode("utf-16"), "application/json;charset=utf-16"),
    ],
)
def test_marks_and_charsets_give_the_same_state(content, type_):
    assert send(content, type=type_)[1] == ["Café"]


def test_bytes_that_are_not_in_the_charset_are_refused():
    assert send(TEXT.encode("latin-1"))[0].status_code == 422
    assert send(DATA, type="application/json; charset=unicode_escape")[0].status_code == 415


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_compressed_bodies(encoding):
    compress = COMPRESSORS[encoding]
    assert send(compress(DATA), encoding=encoding)[1] == ["Café"]
    assert send(compress(DATA[:9]) + compress(DATA[9:]), encoding=encoding)[1] == ["Café"]
    for broken in (DATA, b"", compress(DATA)[:-3], compress(DATA) + b"junk", compress(b"") * 99):
        assert send(broken, encoding=encoding)[0].status_code == 400

    padded = compress(DATA.ljust(1000))
    assert send(padded, {"decompressed_bytes": 1000}, encoding=encoding)[0].status_code == 200
    assert send(padded, {"decompressed_bytes": 999}, encoding=encoding)[0].status_code == 413


def test_an_unknown_encoding_is_named():
    response, _ = send(DATA, encoding="br")
    assert (response.status_code, "'br'" in response.text) == (415, True)


@pytest.mark.parametrize("wrap", [bytes, lambda data: iter([data])])
def test_the_size_limit_holds_with_and_without_a_declared_length(wrap):
    assert send(wrap(DATA), {"body_bytes": len(DATA)})[0].status_code == 200
    assert send(wrap(DATA), {"body_bytes": len(DATA) - 1})[0].status_code == 413


@pytest.mark.parametrize(
    ("limits", "fields", "numbers"),
    [
        ({"options": 2}, {}, "3 options, and the limit is 2"),
        ({"reads": 3}, {}, "4 reads, and the limit is 3"),
        ({"reads": 8}, {"samples": 9}, "9 reads, and the limit is 8"),
        ({"text_characters": 50}, {}, "characters, and the limit is 50"),
    ],
)
def test_a_limit_is_refused_with_its_numbers(limits, fields, numbers):
    response, states = send(json.dumps({"state": "", "questions": {"q": TEAM}, **fields}), limits)
    assert (response.status_code, states) == (422, [])
    assert numbers in response.text


@pytest.mark.parametrize("state", ["", {}, [], {"ключ": ["值"]}])
@pytest.mark.parametrize("options", [1, 255])
def test_unusual_but_valid_requests_are_answered(state, options):
    response, states = send(json.dumps({"state": state, "questions": {"": many_options(options)}}))
    assert len(response.json()["answers"][""]["probabilities"]) == options
    assert "\\u" not in states[0]


def test_a_box_question_is_refused_by_name():
    response, _ = send(json.dumps({"state": "", "questions": {"dog": {"type": "box"}}}))
    [fault] = response.json()["detail"]
    assert fault["loc"] == ["body", "questions", "dog"]
    assert fault["msg"].startswith("box questions are not supported")
