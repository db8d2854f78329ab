import base64
from io import BytesIO

import PIL.Image


def image_file(colour="red", size=(48, 48), format="PNG", mode="RGB", **options):
    file = BytesIO()
    PIL.Image.new(mode, size, colour).save(file, format, **options)
    return file.getvalue()


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"
