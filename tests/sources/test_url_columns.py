"""The columns, quoting and IDs of URL tables, without downloads."""

from contextlib import closing

import pytest

import gapgen
from gapgen.recipe import create_recipe
from gapgen.sources.met.records import get_metadata, resolve_kept_fields
from gapgen.sources.url_table import UrlTableProvider

FIRST_URL = "http://127.0.0.1/w_4,h_4/1.jpg"
SECOND_URL = "http://127.0.0.1/w_4,h_4/2.jpg"


@pytest.fixture
def read_records(tmp_path):
    def read_sorted_records(text, **settings):
        path = tmp_path / "urls.csv"
        path.write_text(text.format(FIRST_URL, SECOND_URL))
        recipe = create_recipe(source=path, **settings)
        with closing(UrlTableProvider({path: ""}, recipe)) as provider:
            return sorted(provider.ranking.records, key=lambda record: record["image_url"])

    return read_sorted_records


@pytest.mark.parametrize(
    "text",
    [
        "{0}\n\n{1}\n",
        "url\n{0}\n{1}\n",
        "image\t{0}\nurl\t{1}\n",
        '"{0}",a cat\n"{1}",a dog\n',
        "id;url;image_web\n1;http://a/1;{0}\n2;http://a/2;{1}\n",
        "url\n{0}#top\n{1}\n",
    ],
)
def test_image_urls_are_found(read_records, text):
    assert [record["image_url"] for record in read_records(text)] == [FIRST_URL, SECOND_URL]


@pytest.mark.parametrize(
    ("cells", "expected_captions"),
    [
        (['"unclosed', 'a frame of 12"'], ['"unclosed', 'a frame of 12"']),
        (['"unclosed', "plain"], ['"unclosed', "plain"]),
        (['"The Wave" by a painter', '"a ""b"""'], ['"The Wave" by a painter', 'a "b"']),
        (['"two\nlines"', '"a\ttab"'], ["two\nlines", "a\ttab"]),
    ],
)
def test_stray_quotes_are_text(read_records, cells, expected_captions):
    records = read_records(f"caption\turl\n{cells[0]}\t{{0}}\n{cells[1]}\t{{1}}\n")
    assert [record["metadata"]["text"] for record in records] == expected_captions


def test_stray_quotes_do_not_join_comma_separated_rows(read_records):
    assert len(read_records('caption,url\n"a,http://a/1\n12",http://a/2\n')) == 2


def test_further_images_of_one_id_are_numbered(read_records):
    records = read_records("id;url\n7;{0}\n7;{1}\n7;{1}\n")
    assert [record["id"] for record in records] == ["7", "7#2"]


def test_column_named_chosen_does_not_override_image_column(read_records):
    [record] = read_records("chosen;link\n{0};{1}\n", image_column="link")
    assert record["image_url"] == SECOND_URL


def test_only_listed_and_kept_columns_are_copied(read_records):
    text = "url;title;owner;gps\n{0};Cat;Ada;51N\n"
    [record] = read_records(text, keep_column=["Owner", "title"])
    assert record["metadata"] == {"title": "Cat", "owner": "Ada"}
    with pytest.raises(gapgen.UsageError, match="got 'camera'"):
        read_records(text, keep_column=["camera"])


def test_met_keeps_only_known_record_fields():
    kept_fields = resolve_kept_fields(["credit_line", "title"])
    assert get_metadata({"creditLine": "Gift", "city": "Ur"}, kept_fields) == {"creditLine": "Gift"}
    with pytest.raises(gapgen.UsageError, match="got 'exif'"):
        resolve_kept_fields(["exif"])
