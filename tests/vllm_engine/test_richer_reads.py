import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import typesafe_sdk

from tests.support.pictures import data_url, image_file
from tests.support.ticket import REFUND, TEAM, distribution
from tests.vllm_engine.on_cpu import MAX_TOKENS

MESSAGES = [{"role": "system", "content": "Be fair."}, {"role": "user", "content": "Refund me!"}]
SEED = list(range(300, 320))


def chat(service, messages=MESSAGES, **fields):
    client = openai.OpenAI(base_url=f"{service.url}/v1", api_key="unused", max_retries=0)
    return client.chat.completions.create(model="tiny", messages=messages, extra_body=fields)


def test_a_raw_read_matches_transformers(service, record, reference, tokenizer):
    def read(fields):
        xargs = {"diffusion_seed_canvas": SEED, "diffusion_read_only": True}
        reply = chat(service, vllm_xargs=xargs, return_tokens_as_token_ids=True, **fields)
        return reply.choices[0].logprobs.content

    # Side by side, so that the two kinds may meet in one batch.
    with ThreadPoolExecutor() as pool:
        top, chosen = pool.map(read, [{"top_logprobs": 3}, {"logprob_token_ids": [400, 9, 400]}])
    seen = record.take()[0]
    template = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)
    assert (seen["prompt"], seen["diffusion_max_steps"]) == (template["input_ids"], 1)
    for row, top_row, chosen_row in zip(reference(seen).log(), top, chosen, strict=True):
        assert top_row.token == f"token_id:{row.argmax()}"
        for found, ids in ((top_row, row.topk(3).indices.tolist()), (chosen_row, [400, 9])):
            assert {entry.token: entry.logprob for entry in found.top_logprobs} == pytest.approx(
                {f"token_id:{id_}": row[id_].item() for id_ in ids}, abs=1e-4
            )


def test_odd_raw_reads_are_answered_or_refused_and_the_engine_lives(service, tokenizer):
    markup = tokenizer.convert_tokens_to_ids(["<|image|>", "<eos>", "<turn|>"])
    for xargs, fields, rows in [
        ({"diffusion_seed_canvas": markup}, {"top_k": 1, "seed": 1, "temperature": 0}, 3),
        ({"diffusion_canvas_length": 1}, {"top_logprobs": 20, "max_tokens": 10**9}, 1),
        (
            {
                "diffusion_seed_canvas": [9, 9],
                "diffusion_pinned": [1, 0, 1],
                "diffusion_max_steps": 2,
            },
            {},
            2,
        ),
        ({}, {"logprob_token_ids": list(range(256)), "max_tokens": 2}, 2),
    ]:
        assert len(chat(service, vllm_xargs=xargs, **fields).choices[0].logprobs.content) == rows
    for fields in [
        {"vllm_xargs": {"diffusion_seed_canvas": [len(tokenizer)]}},
        {"vllm_xargs": {"diffusion_canvas_length": 65}},
        {"vllm_xargs": {}, "logprob_token_ids": [2**70]},
        {"vllm_xargs": {}, "messages": [{"role": "user", "content": "退" * (MAX_TOKENS // 3)}]},
    ]:
        with pytest.raises(openai.BadRequestError):
            chat(service, **fields)
    assert service.http.get("/ready").status_code == 200


def test_a_schema_is_one_joint_read_with_its_questions_first(service, record, tokenizer):
    questions = [{"id": id_, "type": "noul", "instructions": f"{id_}?"} for id_ in "ab"]
    system = {"role": "system", "content": json.dumps({"questions": questions, "samples": 1})}
    reply = chat(service, [system, MESSAGES[1]])
    assert list(json.loads(reply.choices[0].message.content)["answers"]) == ["a", "b"]
    [read] = record.take()
    assert tokenizer.decode(read["prompt"]).startswith("<bos><|turn>system\nQuestion 1:")


def test_the_model_sees_images_however_they_are_sent(service, record, tokenizer):
    def ask(colour):
        reply = service.ask("Look.", {"q": TEAM}, samples=1, images=[data_url(image_file(colour))])
        return distribution(reply["answers"]["q"]), reply["usage"]["input_tokens"]

    (red, tokens), (blue, _) = ask("red"), ask("blue")
    assert red != pytest.approx(blue, abs=1e-4)
    prompt = record.take()[0]["prompt"]
    assert len(prompt) == tokens
    assert prompt.count(tokenizer.convert_tokens_to_ids("<|image|>")) > 200

    image = typesafe_sdk.Image(image_file("red"))
    with (
        typesafe_sdk.TypeSafeClient(base_url=service.url, api_key="unused", timeout=120) as client,
        client.attach_assets(image),
    ):
        reply = client.system_one(f"{image}Look.", {"q": TEAM}, extra_body={"samples": 1})
    assert list(reply.answers["q"].probabilities.values()) == pytest.approx(red, abs=1e-4)


def test_images_that_are_damaged_or_do_not_fit_are_refused(service, record):
    for images, cause in [([image_file()[:60]], "damaged"), ([image_file()] * 16, "the limit is")]:
        response = service.post("s", {"q": REFUND}, images=list(map(data_url, images)))
        assert (response.status_code, cause in response.text) == (422, True)
    assert record.take() == []
    sliver = service.post(
        "s", {"q": REFUND}, samples=1, images=[data_url(image_file(size=(2000, 1)))]
    )
    assert sliver.status_code in (200, 422)


def test_the_reads_follow_one_bounded_thought(service, record, tokenizer):
    reply = service.ask("Refund me!", {"a": REFUND, "b": TEAM}, samples=1, think=6)
    thinking, *reads = record.take()
    assert "diffusion_read_only" not in thinking
    assert 0 < reply["usage"]["output_tokens"] - len(reads) <= 6
    assert reply["x_thought"]
    endings = [tokenizer.decode(read["prompt"]).split("<|channel>thought\n")[1] for read in reads]
    assert endings == [f"{reply['x_thought']}<channel|>"] * 2
    assert service.post("s", {"a": REFUND}, think=MAX_TOKENS).status_code == 422
