"""Images on their way into a prompt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

import PIL.Image
import PIL.ImageOps

from jev_runtime.core.errors import CannotRead
from jev_runtime.core.questions import IMAGE_FORMATS, Image
from jev_runtime.engines.text import TextEncoder

MAX_SIDE = 2048  # above what the model's own processor keeps

# In a planned prompt, picture n is the id FIRST - n and then filler, as long as it will really be.
_FILLER, _FIRST = -1, -2


@dataclass(frozen=True, slots=True)
class Picture:
    marker: str
    pixels: PIL.Image.Image
    tokens: int


def decode(image: Image) -> PIL.Image.Image:
    """Upright, on white, and no larger than is of use."""
    try:
        with PIL.Image.open(BytesIO(image.data), formats=IMAGE_FORMATS) as file:
            file.draft(None, (MAX_SIDE, MAX_SIDE))
            upright = PIL.ImageOps.exif_transpose(file)
        if upright.mode.startswith("I"):  # converting would clip 16 bits, not scale them
            upright = upright.point(lambda value: value / 256)
        rgba = upright.convert("RGBA")
    except Exception:  # Pillow's decoders raise many kinds
        raise CannotRead("an image is damaged and cannot be decoded", "images") from None
    rgba.thumbnail((MAX_SIDE, MAX_SIDE))
    return PIL.Image.alpha_composite(PIL.Image.new("RGBA", rgba.size, "white"), rgba).convert("RGB")


class PictureEncoder:
    """Tokenizes text, with each picture in the place of its marker."""

    def __init__(self, encoder: TextEncoder, pictures: Sequence[Picture]) -> None:
        self._encoder = encoder
        self._runs = {
            picture.marker: [_FIRST - number, *[_FILLER] * (picture.tokens - 1)]
            for number, picture in enumerate(pictures)
        }

    def text(self, text: str) -> list[int]:
        if not self._runs:
            return self._encoder.text(text)
        pieces = re.split(f"({'|'.join(map(re.escape, self._runs))})", text)
        return [
            id_ for piece in pieces for id_ in self._runs.get(piece) or self._encoder.text(piece)
        ]


def for_vllm(
    prompt: list[int], pictures: Sequence[Picture], image_id: int
) -> tuple[list[int], list[Picture]]:
    """A planned prompt with one token for each picture, and the pictures in their order."""
    shown = [pictures[_FIRST - id_] for id_ in prompt if id_ <= _FIRST]
    return [image_id if id_ <= _FIRST else id_ for id_ in prompt if id_ != _FILLER], shown
