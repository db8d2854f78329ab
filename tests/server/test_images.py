import base64
import json

import PIL.Image
import pytest

from jev_runtime.core.errors import CannotRead
from jev_runtime.core.questions import Image
from jev_runtime.engines.vllm.pictures import decode
from tests.support.pictures import data_url, image_file
from tests.support.scripted import ScriptedBackend, api_client
from tests.support.ticket import REFUND

RED, BLUE = image_file("red"), image_file("blue", format="JPEG")


def post(files=None, limits=None, **fields):
    backend = ScriptedBackend()
    body = {"state": "s", "questions": {"q": REFUND}, **fields}
    sent = {"data": {"request": json.dumps(body)}, "files": files} if files else {"json": body}
    return api_client(backend, limits=limits or {}).post("/v1/systemone", **sent), backend.rounds


def asset(data):
    return {"format": "png", "data_base64": base64.b64encode(data).decode()}


def test_each_way_to_send_an_image_gives_the_same_reads():
    _, by_url = post(images=[data_url(RED), data_url(BLUE)])
    [(context, _)] = by_url
    assert [image.data for image in context.images] == [RED, BLUE]
    assert context.state.text == "".join(image.marker for image in context.images) + "s"
    assert post(files={"a": RED, "b": BLUE})[1] == by_url
    assert post(assets={"@1": asset(RED), "@2": asset(BLUE)})[1] == by_url
    assets = {"@": {"part": "a"}, "@@": asset(BLUE)}
    assert post(files={"a": RED}, assets=assets, state="@@@s")[1] != by_url
    assert (
        post(files={"a": BLUE}, assets={"@1": asset(RED), "@12": {"part": "a"}}, state="@1@12s")[1]
        == by_url
    )


def test_a_placeholder_is_replaced_wherever_a_string_holds_it():
    name = '"1"'
    question = {"type": "choice", "instructions": [f"see {name}"], "criteria": {"a": name}}
    _, [(context, [ask])] = post(
        state={"n": "1"}, assets={name: asset(RED)}, questions={"q": question}
    )
    [image] = context.images
    assert context.state.text == '{"n": "1"}'
    assert ask.question.instructions.text == f'["see {image.marker}"]'
    assert ask.question.options[0].description.text == image.marker


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"images": ["http://127.0.0.1:9/a.png"]}, "never fetched"),
        ({"images": ["data:image/png;base64,é"]}, "base64 is broken"),
        ({"images": [data_url(b"<svg/>")]}, "not an image"),
        ({"images": [data_url(RED)] * 2, "limits": {"images": 1}}, "may hold 1 images"),
        ({"images": [data_url(RED)], "limits": {"image_bytes": 9}}, "the limit is 9"),
        ({"images": [data_url(RED)], "limits": {"image_pixels": 99}}, "99 pixels"),
        ({"images": [data_url(image_file(0, (20000, 10000), mode="1"))]}, "pixels"),
        ({"assets": {"@": {"part": "gone"}}}, "no part named 'gone'"),
        ({"assets": {"@": {}}}, "needs `part`"),
        ({"assets": {"@": asset(RED)}, "state": "@" * 20000}, "places"),
        ({"files": [("a", RED), ("a", BLUE)]}, "two parts"),
    ],
)
def test_a_bad_image_is_refused_before_any_read(fields, message):
    response, rounds = post(**fields)
    assert (response.status_code, rounds) == (422, [])
    assert message in response.text


@pytest.mark.parametrize("boundary", ["", "; boundary=x", "; boundary=y"])
def test_broken_multipart_is_a_400(boundary):
    cut = b'--x\r\nContent-Disposition: form-data; name="request"\r\n\r\n{}'
    headers = {"content-type": f"multipart/form-data{boundary}"}
    assert api_client().post("/v1/systemone", content=cut, headers=headers).status_code == 400


def test_images_are_decoded_as_a_viewer_shows_them():
    def decoded(*arguments, **options):
        return decode(Image(image_file(*arguments, **options), ""))

    sideways = PIL.Image.Exif()
    sideways[0x0112] = 6
    assert decoded("red", (8, 4), "JPEG", exif=sideways).size == (4, 8)
    assert decoded((0, 0, 0, 0), mode="RGBA").getpixel((0, 0)) == (255, 255, 255)
    assert decoded(0x8000, mode="I;16").getpixel((0, 0)) == (128, 128, 128)
    with pytest.raises(CannotRead, match="damaged"):
        decode(Image(RED[:60], ""))
