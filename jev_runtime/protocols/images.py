"""A request's images: taken from its body, checked against the limits, and never fetched."""

import binascii
import hashlib
import json
import re
import warnings
from collections.abc import Mapping
from io import BytesIO
from typing import Any

from msgspec.structs import replace

from jev_runtime.core.errors import Excess, InvalidRequest, Location, check_limit
from jev_runtime.core.questions import IMAGE_FORMATS, Content, Image, Option, Question
from jev_runtime.settings.sections import LimitSettings

MAX_PLACEMENTS = 10_000
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


class Attachments:
    """Collects images. Each `add_` method returns the marker that stands for one in a text."""

    def __init__(self, limits: LimitSettings) -> None:
        self._limits = limits
        self._images: dict[str, Image] = {}
        self._count = 0
        self._markers: dict[str, str] = {}  # by the caller's placeholders
        self._used: set[str] = set()
        self._placements = 0

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple(self._images.values())

    def add_url(self, url: str, at: Location) -> str:
        if not (head := _DATA_URL.match(url)):
            raise InvalidRequest.at(
                at, "an image must be a base64 data URL: addresses are never fetched"
            )
        return self.add_base64(url[head.end() :], at)

    def add_base64(self, text: str, at: Location) -> str:
        try:
            data = binascii.a2b_base64("".join(text.split()), strict_mode=True)
        except ValueError:
            raise InvalidRequest.at(at, "the image's base64 is broken") from None
        return self.add_file(data, at)

    def add_file(self, data: bytes, at: Location) -> str:
        limits = self._limits
        self._count += 1
        if self._count > limits.images:
            message = f"a request may hold {limits.images} images, and this is one more"
            raise InvalidRequest.at(
                at, message, excess=Excess(self._count, limits.images, "images")
            )
        check_limit(at, "it has {} bytes", len(data), limits.image_bytes, "bytes")
        if _pixels(data, at) > limits.image_pixels:
            raise InvalidRequest.at(
                at, f"it has more than the limit of {limits.image_pixels} pixels"
            )
        marker = f"<image:{hashlib.sha256(data).hexdigest()}>"
        self._images[marker] = Image(data, marker)
        return marker

    def name(self, placeholder: str, marker: str) -> None:
        """From now on, `place` puts the image wherever the placeholder stands."""
        self._markers[placeholder] = marker

    def unplaced(self) -> list[str]:
        return [marker for name, marker in self._markers.items() if name not in self._used]

    def place(self, content: Content) -> Content:
        if not self._markers:
            return content
        value = json.loads(content.text) if content.is_json else content.text
        return Content.of(self._place(value))

    def place_in(self, question: Question) -> Question:
        if not self._markers:
            return question
        options = tuple(
            Option(
                self._place(option.name) if question.kind == "choice" else option.name,
                self.place(option.description),
            )
            for option in question.options
        )
        return replace(question, instructions=self.place(question.instructions), options=options)

    def _place(self, value: Any) -> Any:
        if isinstance(value, str):
            longest_first = sorted(self._markers, key=len, reverse=True)
            return re.sub("|".join(map(re.escape, longest_first)), self._marker, value)
        if isinstance(value, Mapping):
            return {key: self._place(item) for key, item in value.items()}
        return list(map(self._place, value)) if isinstance(value, list) else value

    def _marker(self, found: re.Match[str]) -> str:
        # A marker is long, so a short placeholder in a long text could fill the memory.
        self._placements += 1
        if self._placements > MAX_PLACEMENTS:
            raise InvalidRequest.at(
                ("assets",), f"placeholders stand in over {MAX_PLACEMENTS} places"
            )
        self._used.add(found[0])
        return self._markers[found[0]]


def _pixels(data: bytes, at: Location) -> float:
    """Reads the header alone. The engine decodes the rest."""
    import PIL.Image  # here, since the client shares this module and has no need of it

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            PIL.Image.open(BytesIO(data), formats=IMAGE_FORMATS) as image,
        ):
            return image.width * image.height
    except PIL.Image.DecompressionBombError:
        return float("inf")
    except Exception:  # Pillow's parsers raise many kinds
        raise InvalidRequest.at(at, f"it is not an image in {', '.join(IMAGE_FORMATS)}") from None
