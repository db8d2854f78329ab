import json

import pytest

from tests.support.pictures import data_url, image_file
from tests.support.scripted import ScriptedBackend, api_client

PREDICATE = {"type": "predicate", "instructions": "Refund?"}
SCHEMA = [
    {"id": "refund", "type": "noul", "instructions": "Refund?"},
    {"id": "team", "type": "choice", "options": [{"name": "a", "description": "x"}, "b", "c"]},
    {"id": "mood", "type": "score", "levels": ["low", "mid", "high"]},
]


def leaning(question, draw):
    return (0.8, 0.2) if len(question.options) == 2 else (0.1, 0.7, 0.2)


def decisions(questions, input="s", backend=None, **fields):
    body = {"model": "gpt-6-luna", "input": input, "questions": questions, **fields}
    return api_client(backend or ScriptedBackend(leaning)).post("/v1/decisions", json=body)


def chat(schema, backend=None, settings=None, **fields):
    system = schema if isinstance(schema, str) else json.dumps(schema)
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "s"}]
    client = api_client(backend or ScriptedBackend(leaning), **settings or {})
    return client.post("/v1/chat/completions", json={"messages": messages, **fields})


def content(response):
    return json.loads(response.json()["choices"][0]["message"]["content"])


def test_decisions_keep_their_order_names_and_typed_values():
    choices = [{"value": "true"}, {"value": True}, {"value": "other"}]
    levels = [{"label": "low"}, {"label": "mid", "description": "so-so"}, {"label": "high"}]
    questions = [
        PREDICATE,
        {"type": "choice", "name": "twice", "instructions": "?", "choices": choices},
        {"type": "score", "name": "twice", "instructions": "?", "levels": levels},
        PREDICATE | {"name": "#0"},
        PREDICATE | {"name": "later", "ask_if": {"#0": [False]}},
    ]
    reply = decisions(questions).json()
    predicate, choice, score, _, skipped = reply["answers"]
    assert (predicate["name"], predicate["probability"]) == (None, pytest.approx(0.8))
    assert choice["choice"] is True
    assert [entry["value"] for entry in choice["probabilities"]] == ["true", True, "other"]
    assert score["score"] == pytest.approx(1.1)
    assert score["probabilities"][1] == {
        "value": 1,
        "label": "mid",
        "probability": pytest.approx(0.7),
    }
    assert (skipped, reply["x_skipped"]) == ({"name": "later", "type": "refusal"}, ["later"])


def test_a_conversation_becomes_a_json_state_and_one_message_stays_text():
    def state(input):
        backend = ScriptedBackend()
        assert decisions([PREDICATE], input, backend).json()["x_warnings"] == []
        return backend.rounds[0][0].state.text

    user = {"role": "user", "content": [{"type": "input_text", "text": "hi"}]}
    assert state([user]) == "hi"
    assert state([user | {"content": [{"type": "input_json", "data": {"a": 1}}]}]) == '{"a": 1}'
    image = {"type": "input_image", "image_url": data_url(image_file())}
    assert state([user | {"content": [image]}]).startswith("<image:")
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "done"}
    assert json.loads(state([user, call, output])) == [
        {"role": "user", "content": "hi"},
        {"call": "c", "tool": "f", "arguments": "{}"},
        {"call": "c", "output": "done"},
    ]


def test_errors_have_openais_shape():
    twice = {"type": "choice", "instructions": "?", "choices": [{"value": "a"}] * 2}
    response = decisions([PREDICATE, twice])
    assert response.status_code == 400
    assert response.json()["error"] == {
        "message": "questions.1.choices: each value must be unique",
        "type": "invalid_request_error",
        "param": "questions.1.choices",
        "code": None,
    }
    assert decisions([PREDICATE], model="other").json()["error"]["type"] == "not_found_error"


def test_a_schema_is_answered_in_the_prototypes_shape():
    skipped = {"id": "why", "type": "noul", "ask_if": {"mood": [1, "high"]}}
    answers = content(chat({"questions": [*SCHEMA, skipped], "samples": 1}))["answers"]
    assert answers.pop("why") is None
    assert all(answer.pop("x_certainty")["reads"] == 1 for answer in answers.values())
    assert answers == {
        "refund": {
            "type": "noul",
            "label": "yes",
            "confidence": 0.8,
            "noul": 0.8,
            "probabilities": {"yes": 0.8, "no": 0.2},
        },
        "team": {
            "type": "choice",
            "label": "B",
            "confidence": 0.7,
            "choice": "b",
            "probabilities": {"a": 0.1, "b": 0.7, "c": 0.2},
        },
        "mood": {
            "type": "score",
            "label": "2",
            "confidence": 0.7,
            "level": "mid",
            "score": pytest.approx(2.1),
            "probabilities": {"low": 0.1, "mid": 0.7, "high": 0.2},
        },
    }
    reread = content(chat({"questions": SCHEMA}, samples=2))["answers"]["team"]
    assert (reread["agreement"], reread["stderr"]) == (1, 0)


@pytest.mark.parametrize(
    ("settings", "schema", "expected"),
    [
        ({"engine": "cpu"}, {}, ("questions_first", False)),
        ({"engine": "vllm"}, {}, ("questions_first", True)),
        ({"engine": "vllm"}, {"joint": False, "layout": "state_first"}, ("state_first", False)),
        ({"engine": "vllm", "reads": {"joint": False}}, {}, ("questions_first", False)),
    ],
)
def test_a_schema_goes_first_and_jointly_unless_told_otherwise(settings, schema, expected):
    backend = ScriptedBackend()
    chat({"questions": SCHEMA, **schema}, backend, settings)
    context = backend.rounds[0][0]
    assert (context.layout, context.joint) == expected


@pytest.mark.parametrize(
    ("schema", "fields", "param"),
    [
        ("You are helpful.", {}, "messages.0.content"),
        ({"questions": SCHEMA * 2}, {}, "messages.0.content.questions.3"),
        ({"questions": [SCHEMA[2] | {"levels": [1, "1"]}]}, {}, "messages.0.content.questions.0"),
        ({"questions": SCHEMA}, {"stream": True}, "stream"),
        ("", {"vllm_xargs": {"diffusion_read_only": 0}}, "vllm_xargs.diffusion_read_only"),
        ("", {"vllm_xargs": {"diffusion_pinned": [0]}}, "vllm_xargs.diffusion_pinned"),
        ("", {"vllm_xargs": {"diffusion_max_steps": 49}}, "vllm_xargs.diffusion_max_steps"),
        ("", {"vllm_xargs": {}, "top_logprobs": 21}, "top_logprobs"),
        ("", {"vllm_xargs": {}, "samples": 2}, "samples"),
    ],
)
def test_a_bad_chat_request_names_its_field(schema, fields, param):
    response = chat(schema, **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_raw_read_passes_on_only_what_was_checked():
    backend = ScriptedBackend()
    xargs = {"diffusion_seed_canvas": [5, 6], "diffusion_read_only": 1, "diffusion_constrained": 1}
    reply = chat("", backend, vllm_xargs=xargs, top_k=5, logprob_token_ids=[7, 7]).json()
    [ask] = backend.raw_asks
    assert (ask.width, ask.steps, ask.token_ids) == (2, 1, [7])
    assert reply["x_warnings"] == [
        "unknown fields were ignored: top_k, vllm_xargs.diffusion_constrained"
    ]
    token = {"token": "é", "logprob": -9999, "bytes": [195, 169]}
    assert reply["choices"][0]["logprobs"]["content"] == [token | {"top_logprobs": [token]}]
