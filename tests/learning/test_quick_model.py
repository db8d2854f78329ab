"""N-grams, columns and long texts, on the simulated encoder."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

import jev_runtime
from jev_runtime.core.questions import Content
from jev_runtime.learning import dataset
from tests.support import topics


class Blind(topics.Encoder):
    """As with a language that it does not know."""

    def encode(self, texts, top=None):
        return super().encode([Content(text.text.replace(" ", "") + "x") for text in texts])


class Counting(topics.Encoder):
    characters = 0

    def encode(self, texts, top=None):
        self.characters += sum(len(text.text) for text in texts)
        return super().encode(texts)


def made(write, count, seed):
    rng = random.Random(seed)
    labels = rng.choices(topics.TOPICS, k=count)
    return [write(label, rng) for label in labels], labels


def padding(rng, words):
    return " ".join(f"filler{rng.randrange(30)}" for _ in range(words))


def accuracy(model, texts, labels):
    return np.mean(np.array([a["label"]["choice"] for a in model.predict(texts)]) == labels)


def test_with_a_useless_encoder_it_matches_tf_idf_and_says_so():
    def write(label, rng):  # only the pair of words tells
        words = [f"not {other}" for other in topics.TOPICS if other != label] + [f"so {label}"]
        return " ".join(rng.sample(words, 3)) + f" {padding(rng, 4)}"

    train, test = made(write, 400, 0), made(write, 1000, 1)
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2)), TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5))
    )
    plain = make_pipeline(features, LogisticRegression(C=10)).fit(*train).score(*test)
    model = jev_runtime.fit(*train, encoder=Blind())
    assert accuracy(model, *test) >= plain - 0.01 > 0.9
    assert model.quality["label"]["tfidf_accuracy"] == pytest.approx(plain, abs=0.05)


def test_a_title_is_not_drowned_by_a_body_that_has_the_same_words():
    def write(label, rng):
        body = " ".join(rng.choices(topics.TOPICS, k=30))
        return {"title": f"about {label}", "body": f"about {body}".replace(" ", " about ")}

    model = jev_runtime.fit(*made(write, 200, 0), encoder=Blind())
    assert accuracy(model, *made(write, 100, 1)) == 1


@pytest.mark.parametrize(("before", "length"), [(0, 256), (100, None)])
def test_the_encoder_reads_the_middle_of_long_texts_only_if_that_helps(before, length, tmp_path):
    def write(label, rng):
        clue = topics.text_about(label, rng, 6)
        return f"{padding(rng, before)} {clue} {padding(rng, 200 - before)}"

    encoder, (texts, labels) = Counting(), made(write, 200, 0)
    model = jev_runtime.fit(texts, labels, encoder=encoder)
    assert model.quality["label"]["max_characters"] == length
    model.save(tmp_path / "long.task")
    encoder.characters = 0
    assert accuracy(jev_runtime.load(tmp_path / "long.task", encoder), *made(write, 20, 1)) > 0.9
    assert (encoder.characters < 20 * 260) == bool(length)


@given(
    st.dictionaries(st.text("ab", min_size=1), st.text("xy ", max_size=90), min_size=1),
    st.integers(4, 40),
)
def test_an_excerpt_keeps_the_start_and_end_of_every_column(state, length):
    text = Content.of(state).excerpt(length).plain
    assert all(
        f"{name}: {value[: length // 2]}" in text and value[-1:] in text
        for name, value in state.items()
    )
    assert len(text) <= sum(len(name) + 5 + length for name in state)


@pytest.mark.parametrize(
    ("words", "advice"), [(400, "would help: the last"), (1, "would add little")]
)
def test_the_learning_curve_says_whether_more_examples_would_help(words, advice):
    def write(label, rng):
        return (
            f"{random.Random(f'{label}{rng.randrange(words)}').getrandbits(40):x} {padding(rng, 2)}"
        )

    quality = jev_runtime.fit(*made(write, 800, 0), encoder=Blind()).quality["label"]
    sizes = [point["examples"] for point in quality["learning_curve"]]
    assert advice in quality["advice"]
    assert sizes == pytest.approx(
        [share * quality["examples"] for share in (0.2, 0.4, 0.8)], rel=0.05
    )


@pytest.mark.parametrize("most", [100, 400])
def test_rows_past_those_that_are_measured_still_train(monkeypatch, most):
    monkeypatch.setattr(dataset, "MOST_MEASURED", most)
    rows = topics.labelled(1000)
    texts, labels = [row["state"] for row in rows], [row["labels"]["topic"] for row in rows]
    model = jev_runtime.fit(texts, labels, encoder=topics.Encoder(), max_error=0.1)
    quality = model.quality["label"]
    assert quality["guarantee"]["rows"] == pytest.approx(min(most, 250), rel=0.25)
    assert len(model.exemplars) == len(set(texts)) - quality["guarantee"]["rows"] + 4
    assert quality["accuracy"] > 0.98
    assert {option["examples"] for option in quality["options"].values()} == {250}
