"""Shortlists, other languages, long states and sets without examples. The models are scripted."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jev_runtime.core.digests import question_digest
from jev_runtime.core.errors import BadSettings
from jev_runtime.core.languages import language_of
from jev_runtime.core.questions import Content, Question
from jev_runtime.engines.contract import check_fit
from jev_runtime.reading.passages import Passages
from jev_runtime.reading.shortlists import NO_STATE
from jev_runtime.settings.application import Settings
from tests.support import topics
from tests.support.pictures import image_file
from tests.support.scripted import ScriptedBackend
from tests.support.ticket import REFUND

SPANISH = "Me han cobrado dos veces y quiero que me devuelvan el dinero cuanto antes."
SWAHILI = "Nimetozwa mara mbili na ninataka kurudishiwa pesa zangu haraka iwezekanavyo."
WORDS = [
    f"{a}{b}{c}" for a in "bcdfghjklmnp" for b in ("ax", "ey", "iz", "ow", "ut") for c in "qrstv"
]
FILLER = "Nothing of note happened in the office on that day. " * 200
NEEDLE = "The parcel was crushed, so the customer wants a refund."
CPU = {"engine": "cpu"}


def choice(count, kind="choice"):
    return {"type": kind, "criteria": dict.fromkeys(WORDS[:count])}


def ask(service, state, question, status=200, **fields):
    body = {"state": state, "questions": {"q": question}, **fields}
    reply = service.call("POST", "systemone", body, status)
    return reply["answers"]["q"] if status == 200 else reply


def shown(service):
    return [
        ask.question
        for context, asks in service.models.rounds
        for ask in asks
        if context.state != NO_STATE
    ]


@pytest.fixture
def cpu(service):
    """It refuses long states, as a real engine does."""
    read = service.models.read

    async def read_if_short(context, asks):
        check_fit(len(context.state.text), 2000, asks[0].question)
        return await read(context, asks)

    service.models.read = read_if_short
    service.restart(**CPU)
    return service


def with_profile(service, question, setup_changes=None, **fields):
    """Restarts with a profile that accepts everything, fitted with these request fields."""
    body = {"state": "", "questions": {"q": question}, "calibrated": False, **fields}
    setup = service.call("POST", "systemone", body)["x_setup"]
    asked = (
        Question.choice(None, question["criteria"])
        if "criteria" in question
        else Question.noul(question["instructions"])
    )
    entry = {"id": "q", "question": question_digest(asked), "temperature": 1, "doubt_slope": 0}
    entry |= {"threshold": 0, "max_error": 0.1, "confidence": 0.9, "rows": 99}
    profile = {"format": "jev-serve-profile", "version": 2, "questions": [entry]}
    (service.folder / "p.json").write_text(
        json.dumps(profile | {"setup": setup | (setup_changes or {})})
    )
    service.restart(**CPU, profiles=["p.json"])
    service.models.rounds.clear()


def test_the_pool_reads_a_shortlist_once_and_every_option_keeps_a_probability(cpu):
    answer = ask(cpu, WORDS[55], choice(77))
    [question] = shown(cpu)
    assert (answer["choice"], len(question.options)) == (WORDS[55], 10)
    assert (answer["x_certainty"]["shortlist"], answer["x_certainty"]["reads"]) == (10, 1)
    assert list(answer["probabilities"]) == WORDS[:77]
    assert min(answer["probabilities"].values()) > 0
    assert sum(answer["probabilities"].values()) == pytest.approx(1)


def test_the_pool_settles_what_the_encoder_cannot(cpu):
    state = f"{WORDS[3]} {WORDS[60]}"
    for word, other in (state.split(), state.split()[::-1]):
        cpu.models.knows = {state: word, NO_STATE.text: other}
        assert ask(cpu, state, choice(77))["choice"] == word


def test_an_option_that_the_pool_likes_whatever_the_state_gains_nothing(cpu):
    state = f"{WORDS[3]} {WORDS[3]} {WORDS[3]} {WORDS[60]} {WORDS[60]}"
    cpu.models.knows = {state: WORDS[60]}
    assert ask(cpu, state, choice(77))["choice"] == WORDS[60]
    cpu.models.knows[NO_STATE.text] = WORDS[60]
    assert ask(cpu, state, choice(77))["choice"] == WORDS[3]


@pytest.mark.parametrize(
    ("settings", "count", "fields"),
    [
        (CPU, 20, {}),
        (CPU | {"shortlist_above": 100}, 77, {}),
        (CPU | {"encoder": None, "store": None}, 77, {}),
        ({"engine": "vllm"}, 255, {}),
    ],
)
def test_otherwise_it_reads_them_all(service, settings, count, fields):
    service.restart(**settings)
    assert "shortlist" not in ask(service, WORDS[0], choice(count), **fields)["x_certainty"]
    assert (len(shown(service)[0].options), service.models.encoded) == (count, [])


def test_options_vectors_are_kept_for_each_cache_salt(cpu):
    def encoded(count, **fields):
        cpu.models.encoded.clear()
        ask(cpu, "baxq", choice(count), **fields)
        return len(cpu.models.encoded) - 1

    assert [encoded(77), encoded(77), encoded(78), encoded(77, cache_salt="b")] == [77, 0, 1, 77]


def test_ten_thousand_options_need_the_limit_and_an_encoder(cpu):
    names = [f"{a} {b}" for a in WORDS[:100] for b in WORDS[100:200]]
    question = {"type": "choice", "criteria": dict.fromkeys(names)}
    assert "the limit is 255" in str(ask(cpu, "s", question, 422))
    cpu.restart(**CPU, limits={"options": 10_000})
    assert ask(cpu, names[7654], question)["choice"] == names[7654]
    cpu.restart(limits={"options": 10_000})
    image = f"data:image/png;base64,{base64.b64encode(image_file()).decode()}"
    assert "without a shortlist" in str(ask(cpu, "s", question, 422, images=[image]))
    with pytest.raises(BadSettings, match="need an `encoder`"):
        Settings.parse(CPU | {"limits": {"options": 256}})


def test_a_doubtful_shortlist_escalates_with_all_its_options(service):
    pools = [{"name": "small", "escalate_to": "large", **CPU}, {"name": "large", "engine": "vllm"}]
    service.settings = Settings.parse({"pools": pools, "encoder": {}})
    service.serve()
    assert (
        ask(service, "unrelated", choice(77), auto_threshold=0)["x_certainty"]["model"] == "large"
    )
    assert [len(question.options) for question in shown(service)][:2] == [10, 77]


def test_a_profile_of_an_earlier_way_of_reading_is_named_and_accepts_nothing(cpu):
    with_profile(cpu, choice(77), {"method": 2})
    reply = cpu.decide(WORDS[0], None, questions={"q": choice(77)})
    assert "accept" not in reply["answers"]["q"]["x_certainty"]
    assert (reply["x_warnings"][0].endswith("method"), len(shown(cpu)[0].options)) == (True, 10)


@pytest.mark.parametrize(("count", "valid"), [(7, True), (77, False)])
def test_another_encoder_outdates_only_a_shortlisted_question(cpu, count, valid):
    with_profile(cpu, choice(count))
    cpu.restart(**CPU, profiles=["p.json"], encoder="another/encoder")
    assert ("accept" in ask(cpu, WORDS[0], choice(count))["x_certainty"]) == valid


def test_the_encoder_answers_a_choice_that_the_pool_cannot_read(cpu):
    with_profile(cpu, topics.TOPIC | {"instructions": None})
    answer = ask(cpu, f"{SPANISH} dogs dogs dogs", topics.TOPIC | {"instructions": None})
    certainty = answer["x_certainty"]
    assert (answer["choice"], certainty["source"], certainty["accept"]) == (
        "dogs",
        "encoder",
        False,
    )
    assert not shown(cpu)


@pytest.mark.parametrize(("state", "question"), [(SPANISH, REFUND), (SWAHILI, topics.TOPIC)])
def test_what_neither_can_vouch_for_is_unconfirmed(cpu, state, question):
    reply = cpu.decide(state, model=None, questions={"q": question})
    certainty = reply["answers"]["q"]["x_certainty"]
    assert (certainty["verdict"], certainty["reason"]) == ("unconfirmed", "unreadable")
    assert "language, which seems to be" in reply["x_warnings"][0]


@pytest.mark.parametrize(
    "settings",
    [{"languages": ["en", "es"]}, {"languages": "any"}, {"encoder": None, "store": None}],
)
def test_a_model_states_its_languages(cpu, settings):
    cpu.restart(**CPU | settings)
    assert ask(cpu, SPANISH, REFUND)["x_certainty"]["verdict"] == "confident"


@pytest.mark.parametrize(
    "state",
    [
        "no",
        "pls fix asap",
        "0x80070005 ERR_TLS_CERT_ALTNAME_INVALID",
        "helm upgrade istio-ingress: etcd quorum lost, kubelet OOMKilled",
        "Thanks, Zoë. Forwarding to Søren Kierkegaard in Malmö",
        "at org.apache.kafka.clients.NetworkClient.poll(NetworkClient.java:560) " * 30,
        {"id": "7c9e6679-7425-40de-944b-e07fc1f90ae7", "sku": "XL-99", "status": "late"},
        "🙂 12345",
    ],
)
def test_short_or_technical_english_is_not_flagged(state):
    assert language_of(Content.of(state)).may_be_in(["en"])


def test_a_task_vouches_only_for_the_languages_of_its_examples(cpu):
    cpu.define(max_error=0.3)
    cpu.learn(
        [
            row | {"state": f"I think that this one is about {row['state']}"}
            for row in topics.labelled(120)
        ]
    )
    english = "I think that this one is about dogs1 dogs2 dogs3 filler1 filler2 filler3"
    assert cpu.answer(english)[1]["accept"] is True
    # The simulated encoder is made to see no difference, so that only the language can tell.
    encode = cpu.models.encode
    cpu.models.encode = lambda texts, top: encode([Content(english)])
    spanish, swahili = (cpu.answer(f"{text} dogs1 dogs2 dogs3")[1] for text in (SPANISH, SWAHILI))
    assert (spanish["verdict"], spanish["accept"]) == ("confident", False)
    assert (swahili["reason"], swahili["accept"]) == ("unfamiliar", False)


@pytest.mark.parametrize("settings", [{}, {"encoder": None, "store": None}])
def test_each_question_reads_its_own_passages(cpu, settings):
    cpu.restart(**CPU | settings)
    other = "Our invoice number is missing from the portal."
    state = FILLER + NEEDLE + " " + FILLER + other + " " + FILLER
    questions = {"q": REFUND, "r": {"type": "noul", "instructions": "Is an invoice missing?"}}
    questions["never"] = REFUND | {"ask_if": {"q": ["no"]}}
    cpu.call("POST", "systemone", {"state": state, "questions": questions}, 422)
    reply = cpu.decide(state, model=None, questions=questions, overflow="select")
    read = {asks[0].question.instructions.text: c.state.text for c, asks in cpu.models.rounds}
    for id_, wanted in (("q", NEEDLE), ("r", other)):
        passages = [state[start:end] for start, end in reply["answers"][id_]["x_passages"]]
        assert any(wanted in passage for passage in passages)
        assert "\n...\n".join(passages) == read[questions[id_]["instructions"]]
    assert reply["x_skipped"] == ["never"]


def test_a_state_that_fits_is_read_whole(cpu):
    assert "x_passages" not in ask(cpu, NEEDLE, REFUND, overflow="select")


def test_the_encoders_work_is_bounded_at_the_limit_on_characters(cpu):
    state = FILLER * 95 + NEEDLE + " " + FILLER * 95
    spans = ask(cpu, state, REFUND, overflow="select")["x_passages"]
    assert any(NEEDLE in state[start:end] for start, end in spans)
    assert len(cpu.models.encoded) < 300


@pytest.mark.parametrize("certified", ["refuse", "select"])
def test_passages_are_accepted_only_if_certified_so(cpu, certified):
    overflow = "select" if certified == "select" else "refuse"
    with_profile(cpu, REFUND, overflow=overflow)

    def accepted(state, overflow):
        return ask(cpu, state, REFUND, overflow=overflow)["x_certainty"].get("accept", False)

    assert accepted(FILLER + NEEDLE, "select") == (certified == "select")
    assert accepted(NEEDLE, "select")
    assert accepted(NEEDLE, "refuse") == (certified != "select")


@given(st.lists(st.sampled_from(["word ", "x" * 450, ". ", "\n\n", "退款。", " " * 500, "?"])))
def test_passages_cover_the_text_in_order_and_none_is_long(pieces):
    text = "".join(pieces)
    spans = Passages(text).spans
    assert "".join("".join(text[start:end] for start, end in spans).split()) == "".join(
        text.split()
    )
    assert all(0 < end - start <= 410 for start, end in spans)


def test_a_set_is_a_yes_no_read_for_each_tag_on_every_route(service):
    service.restart(encoder=None, store=None)

    async def read(context, asks):
        def script(question, draw):
            return (
                (0.99, 0.01)
                if "cats" in question.instructions.text or "fish" in question.instructions.text
                else (0.01, 0.99)
            )

        service.models.script = script
        return await ScriptedBackend.read(service.models, context, asks)

    service.models.read = read
    tags = topics.TOPIC | {"type": "set"}
    later = {
        "on": REFUND | {"ask_if": {"q": ["fish"]}, "depends_on": ["q"]},
        "off": REFUND | {"ask_if": {"q": ["dogs"]}},
    }
    reply = service.decide("s", model=None, questions={"q": tags} | later, joint=True)
    answer = reply["answers"]["q"]
    assert answer["selected"] == ["cats", "fish"]
    assert answer["probabilities"] == {"cats": 0.99, "dogs": 0.01, "fish": 0.99, "birds": 0.01}
    (context, first), (_, [second]) = service.models.rounds
    assert (context.joint, [ask.question.kind for ask in first]) == (True, ["noul"] * 4)
    assert (second.question.given.text, reply["x_skipped"]) == ("Which pet? cats, fish", ["off"])

    asked = {"type": "set", "instructions": "", "choices": [{"value": t} for t in topics.TOPICS]}
    [answer] = service.call("POST", "decisions", {"input": "s", "questions": [asked]})["answers"]
    assert answer["selected"] == ["cats", "fish"]
    schema = json.dumps({"questions": [{"id": "q", "type": "set", "options": topics.TOPICS}]})
    messages = [{"role": "system", "content": schema}, {"role": "user", "content": "s"}]
    [said] = service.call("POST", "chat/completions", {"messages": messages})["choices"]
    assert json.loads(said["message"]["content"])["answers"]["q"]["selected"] == ["cats", "fish"]


def test_a_large_set_is_shortlisted_and_counts_against_the_limit_on_reads(cpu):
    answer = ask(cpu, f"{WORDS[5]} {WORDS[40]}", choice(48, "set"))
    assert (len(shown(cpu)), len(answer["selected"]), len(answer["probabilities"])) == (10, 10, 48)
    assert {WORDS[5], WORDS[40]} < set(answer["selected"])
    cpu.restart(**CPU, limits={"reads": 50})
    ask(cpu, "s", choice(48, "set"))
    assert "may take 80 reads" in str(ask(cpu, "s", choice(20, "set"), 422))
