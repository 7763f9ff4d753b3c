"""Reading `metadata.csv`, and filtering by its columns."""

import pytest

import gapgen
from tests.sources.helpers import read_candidates


@pytest.mark.parametrize(
    "table",
    [
        'file_name,title,date\n000.bmp,"Café, night",007\n001.bmp,NA,\n',
        "\ufeffFile Name;TITLE;Date\r\n000.bmp;Café, night;007\r\n;;\r\n\r\n001.bmp;NA\r\n",
        "My photos\n\ndate\ttitle\tfile\n007\tCafé, night\t.\\000.BMP\n\tNA\t001\n",
        'sep=,\rfilename, title, date,,\r000.bmp, "Café, night", 007,,\r001.bmp, NA,,,\r',
    ],
    ids=["plain", "bom-and-semicolons", "title-line-and-inexact-names", "sep-line-and-spaces"],
)
def test_csv_dialects_give_the_same_metadata(source_directory, table):
    (source_directory / "Metadata.CSV").write_bytes(table.encode())
    artworks = read_candidates(source=source_directory).artworks
    assert {source_id: artwork.metadata for source_id, artwork in artworks.items()} == {
        "000.bmp": {"title": "Café, night", "date": "007"},
        "001.bmp": {"title": "NA"},
        "002.bmp": {},
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"name,title\n000.bmp,A\n", "no column named file_name"),
        (b"file_name,title\n000.bmp,Caf\xe9\n", "not UTF-8"),
        (b"file_name,title\n000.bmp,A, B\n", "line 2: more cells than headings"),
        (b'file_name,title\n000.bmp,"A\n001.bmp,B\n', "wrongly quoted"),
        (b"file_name,title\n000.bmp,A\n000.bmp,B\n", "line 3: .*000.bmp.* has an earlier row"),
        (b"file_name,title,Title\n000.bmp,A,B\n", "two columns named title"),
        (b"file_name,title\nother.jpg,A\n", "No file_name in .* matches a file"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(source_directory, table, message):
    (source_directory / "metadata.csv").write_bytes(table)
    with pytest.raises(gapgen.GapgenError, match=message):
        read_candidates(source=source_directory)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b'{"file_name": "000.bmp"}\n{"file_name": ', "line 2 is not valid JSON"),
        (b'["000.bmp"]', "line 1 must be a JSON object"),
        (b'{"title": "A"}', "line 1 has no key named file_name"),
    ],
)
def test_invalid_json_lines_are_rejected_with_their_cause(source_directory, table, message):
    (source_directory / "metadata.jsonl").write_bytes(table)
    with pytest.raises(gapgen.GapgenError, match=message):
        read_candidates(source=source_directory)


def test_filters_read_metadata_columns(source_directory):
    table = "file_name,department\n000.bmp,Prints\n001.bmp,Maps\n"
    (source_directory / "metadata.csv").write_text(table)
    assert set(read_candidates(source=source_directory, department="maps").artworks) == {"001.bmp"}
    with pytest.raises(gapgen.GapgenError, match="No image in the source matches"):
        read_candidates(source=source_directory, classification="Oils")
