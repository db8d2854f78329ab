"""Files that the service reads and writes for the console."""

import asyncio
import io
import json
import zipfile

import openpyxl
import psutil
import pytest

from jev_runtime.server import upload_worker, uploads
from jev_runtime.server.routes import files
from jev_runtime.settings.sections import LimitSettings

ADDED = {"columns": ["pet"], "rows": [["=cat"], [0.5]]}


def written(service, name, data, added=ADDED, status=200):
    parts = {"file": data, "added": json.dumps(added).encode()}
    response = service.http.post(f"/v1/files/write?name={name}", files=parts)
    assert response.status_code == status, response.text
    return response.content


def test_a_csv_comes_back_line_for_line(service):
    data = "Pets of May\n\nzip;text;text\n01234;a, b;x\n;;\n\n05;c;y\n".encode("utf-16")
    assert written(service, "a.csv", data).decode("utf-16").splitlines() == [
        *("Pets of May", "", "zip;text;text;pet"),
        *("01234;a, b;x;'=cat", ";;", "", "05;c;y;0.5"),
    ]


def test_a_workbook_comes_back_with_its_sheets_and_formats(service):
    sheet = (book := openpyxl.Workbook()).active
    for row in (["zip", "text"], [1234, "=a"], [], [0.25, "b"]):
        sheet.append(row)
    sheet["A2"].number_format, sheet["A4"].number_format = "00000", "0%"
    book.create_sheet("empty")
    book.save(data := io.BytesIO())
    found = openpyxl.load_workbook(io.BytesIO(written(service, "a.xlsx", data.getvalue())))
    sheet = found.active
    assert list(sheet.values) == [
        ("zip", "text", "pet"),
        (1234, "=a", "=cat"),
        (None, None, None),
        (0.25, "b", 0.5),
    ]
    assert (sheet["A2"].number_format, sheet["A4"].number_format) == ("00000", "0%")
    assert (sheet["B2"].data_type, sheet["C2"].data_type, len(found.sheetnames)) == ("s", "s", 2)


def test_json_stays_json_and_the_added_rows_must_fit(service):
    data = b'[{"n": 1}, {"n": [2]}]'
    assert json.loads(written(service, "a.json", data))[1] == {"n": [2], "pet": 0.5}
    assert b"give 2 rows" in written(service, "a.json", data, ADDED | {"rows": []}, 422)


def test_a_caller_who_leaves_takes_the_reader_along():
    async def abandon():
        before, options = set(psutil.Process().children()), uploads.ReadOptions()
        work = asyncio.create_task(uploads.run_on_upload(b"a\nb", options, b"", LimitSettings()))
        while not (started := set(psutil.Process().children()) - before):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        started.copy().pop().suspend()
        work.cancel()
        await asyncio.wait([work])
        return started.pop()

    assert not asyncio.run(abandon()).is_running()


def test_a_full_queue_refuses_before_it_reads_the_body(service, monkeypatch):
    monkeypatch.setattr(files, "receive", None)
    with files._readers.place(2), files._readers.place(2):
        service.call("POST", "files/read", status=429, content=b"a\nb")


@pytest.mark.parametrize(
    ("row", "count", "said"),
    [
        ('<row><c r="A1"><v>1</v></c></row>', 200_000, "the limit is 100000"),
        ('<row><c r="XFD1"><v>1</v></c></row>', 5000, "too large"),
        (" " * 1000, 110_000, "too large"),
    ],
    ids=["long", "wide", "padded"],
)
def test_a_workbook_is_refused_by_its_declared_size(tmp_path, row, count, said):
    """It has no other part, so only a check that comes first can name its size."""
    with zipfile.ZipFile(
        path := tmp_path / "a", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as book:
        book.writestr("xl/worksheets/sheet1.xml", row * count)
    with pytest.raises(upload_worker.BadInput, match=said):
        upload_worker._read(path, uploads.ReadOptions(), LimitSettings())
