"""A directory, an archive and a Hub repository with the same layout give the same artworks."""

import json
import logging
import tarfile
import zipfile

import pytest

import gapgen
from gapgen.artwork import Artwork
from gapgen.recipe import create_recipe
from gapgen.sources.factory import open_source
from gapgen.sources.sidecars import match_sidecars
from gapgen.utils.hashing import hash_bytes
from tests.sources.helpers import encode_table, encode_tar, read_candidates, write_files


@pytest.fixture(scope="module")
def images(image_paths):
    return [path.read_bytes() for path in image_paths[:4]]


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def read_records(**settings):
    artworks = read_candidates(**settings).artworks
    return {name: (artwork.split, artwork.metadata) for name, artwork in artworks.items()}


ROWS = [
    {"file_name": "0.bmp", "title": "A", "date": 1975, "split": "test", "exif": "GPS"},
    {"file_name": "1.bmp", "title": "B", "date": None, "split": "val", "exif": "GPS"},
]
ROW_RECORDS = {
    "train/0.bmp": ("test", {"title": "A", "date": "1975"}),
    "train/1.bmp": ("validation", {"title": "B"}),
}
# The files other than images, and the expected split and metadata of each image.
LAYOUTS = {
    "classes": (
        {"notes.txt": b"text"},
        {
            "train/cat/0.bmp": ("train", {"label": "cat"}),
            "train/train_station/1.bmp": ("train", {"label": "train_station"}),
            "test/cat/2.bmp": ("test", {"label": "cat"}),
        },
    ),
    "only-train": ({}, {"train/0.bmp": ("", {}), "train/1.bmp": ("", {})}),
    "split-file-names": ({}, {"train_0.bmp": ("train", {}), "test_1.bmp": ("test", {})}),
    "csv": (
        {"train/metadata.csv": b"file_name,title,date,subset,exif\n0.bmp,A,1975,test,N\n1,B,,val"},
        ROW_RECORDS,
    ),
    "jsonl": ({"train/metadata.jsonl": "\n".join(map(json.dumps, ROWS)).encode()}, ROW_RECORDS),
    "parquet": ({"train/metadata.parquet": encode_table(ROWS)}, ROW_RECORDS),
    "sidecars": (
        {
            "1975.1.0.json": b'{"title": "A", "split": "test", "exif": "GPS"}',
            "1975.1.1.json": b'{"title": "B", "split": "train"}',
            "1975.1.1.txt": b"a wall",
            "1975.1.2.json": b'{"title": "C"}',
        },
        {
            "1975.1.0.bmp": ("test", {"title": "A"}),
            "1975.1.1.bmp": ("train", {"title": "B", "text": "a wall"}),
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_directory_zip_tar_and_hub_give_equal_results(layout, images, hub, tmp_path):
    other_files, expected_records = LAYOUTS[layout]
    files = dict(zip(expected_records, images, strict=False)) | other_files
    files[".gitattributes"] = b""
    hub.create_repo("ada/art", files)
    write_files(tmp_path, {"a.tar": encode_tar(files), "a.tar.gz": encode_tar(files, "gz")})
    directory = write_files(tmp_path / "source", files)

    expected = read_candidates(source=directory)

    assert read_records(source=directory) == expected_records
    archives = [write_zip(tmp_path / "a.zip", files), tmp_path / "a.tar", tmp_path / "a.tar.gz"]
    for source in [*archives, "hf:ada/art"]:
        candidates = read_candidates(source=source)
        assert candidates.artworks == expected.artworks
        assert candidates.skipped == expected.skipped


def test_sidecars_follow_the_webdataset_convention_and_dotted_names():
    images = ["a.jpg", "a.left.jpg", "b.jpg", "c.1.jpg", "c.2.jpg"]
    assert match_sidecars(
        ["a.json", "b.jpg.json", "b.caption.txt", "c.1.cls", "c.3.cls"], images
    ) == {
        "a.json": ["a.jpg", "a.left.jpg"],
        "b.jpg.json": ["b.jpg"],
        "b.caption.txt": ["b.jpg"],
        "c.1.cls": ["c.1.jpg"],
        "c.3.cls": [],
    }


def test_every_file_beside_a_shard_is_used_or_skipped(images, tmp_path):
    shard = {"0.bmp": images[0], "0.json": b"{", "inner.zip": b"PK", "1.bmp": images[1]}
    files = {
        "00000.tar": encode_tar(shard),
        "00000.parquet": encode_table([{"url": "http://127.0.0.1/0.jpg"}]),
        "preview.bmp": images[2],
    }
    candidates = read_candidates(source=write_files(tmp_path, files))
    assert set(candidates.artworks) == {"00000.tar/0.bmp", "00000.tar/1.bmp", "preview.bmp"}
    assert candidates.skip_reasons == {
        "00000.parquet": "not an image",
        "00000.tar/0.json": "unreadable",
        "00000.tar/inner.zip": "nested container",
    }


def test_preview_beside_split_shards_is_skipped(images, tmp_path):
    files = {
        "train-0.tar": encode_tar({"0.bmp": images[0]}),
        "test-0.tar": encode_tar({"1.bmp": images[1]}),
        "preview.bmp": images[2],
    }
    candidates = read_candidates(source=write_files(tmp_path, files))
    assert candidates.skip_reasons == {"preview.bmp": "outside the shards"}


def test_archive_beside_its_extracted_files_is_skipped(images, tmp_path):
    files = {"0.bmp": images[0], "1.bmp": images[1]}
    write_zip(write_files(tmp_path, files) / "all.zip", files)
    assert read_candidates(source=tmp_path).skip_reasons == {"all.zip": "duplicate"}


def test_metadata_table_describes_the_archive_beside_it(images, tmp_path):
    write_files(tmp_path, {"metadata.csv": b"file_name,title\nimages/0.bmp,A\n"})
    write_zip(tmp_path / "images.zip", {"images/0.bmp": images[0]})
    assert read_records(source=tmp_path) == {"images.zip/0.bmp": ("", {"title": "A"})}


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz", "zst"])
def test_truncated_tar_is_rejected(compression, tmp_path):
    files = {"0.bmp": b"0" * 512, "1.bmp": b"1" * 512}
    content = encode_tar(files, compression)
    # The offsets are a member boundary, a header, a member's data, and the last member's end.
    byte_counts = [len(content) // 2, len(content) - 1] if compression else [1024, 1100, 1700, 2048]
    for byte_count in byte_counts:
        write_files(tmp_path, {"cut.tar": content[:byte_count]})
        with pytest.raises(gapgen.GapgenError, match=r"cut\.tar is not a complete"):
            read_candidates(source=tmp_path / "cut.tar")


def test_tar_link_is_listed_as_skipped(images, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        write_files(tmp_path / "source", {"0.bmp": images[0]})
        (tmp_path / "source/link.bmp").symlink_to("0.bmp")
        archive.add(tmp_path / "source", ".")
    assert read_candidates(source=tmp_path / "a.tar").skip_reasons == {"link.bmp": "unreadable"}


@pytest.mark.parametrize("prefix", ["home/dev/Pictures", "/home/ada/.cache", "C:\\Users\\ada"])
def test_shared_directories_are_removed_and_old_ids_are_restored(prefix, images, tmp_path):
    files = {f"{prefix}/0.bmp": images[0], f"__MACOSX/{prefix}/._0.bmp": b""}
    source = write_zip(tmp_path / "a.zip", files)
    candidates = read_candidates(source=source)
    assert read_records(source=source) == {"0.bmp": ("", {})}
    assert set(candidates.skipped) == {"__MACOSX"}

    artwork = Artwork(f"{prefix}/0.bmp", photo="", sha256=hash_bytes(images[0]))
    with open_source(create_recipe(source=source)) as provider:
        assert list(provider.restore_artworks([artwork], tmp_path)) == []
        assert provider.get_image_file(artwork)() == images[0]


def test_path_list_has_no_directory_names_but_keeps_splits(images, tmp_path):
    files = dict(zip(["ada/train/a.bmp", "bob/test/a.bmp", "bob/test/b.bmp"], images, strict=False))
    write_files(tmp_path, files)
    assert read_records(source=[tmp_path / name for name in files]) == {
        "1/a.bmp": ("train", {}),
        "2/a.bmp": ("test", {}),
        "b.bmp": ("test", {}),
    }


@pytest.mark.parametrize("filename", ["a.tar", "a.parquet"])
def test_only_allowed_columns_are_kept(filename, images, tmp_path, caplog):
    fields = {"caption": "wall", "exif": "GPS", "tags": ["a"], "width": 5}
    files = {
        "a.tar": encode_tar({"0.bmp": images[0], "0.json": json.dumps(fields).encode()}),
        "a.parquet": encode_table([{"image": images[0], **fields}]),
    }
    source = write_files(tmp_path, files) / filename
    with caplog.at_level(logging.INFO, "gapgen"):
        assert list(read_records(source=source).values()) == [("", {"caption": "wall"})]
    assert caplog.text.count("left out: exif, tags, width.") == 1
    [(_, metadata)] = read_records(source=source, keep_column=["tags", "Width"]).values()
    assert metadata == {"caption": "wall", "tags": '["a"]', "width": "5"}
    with pytest.raises(gapgen.UsageError, match=r"got 'tag'.* caption, exif, tags, width"):
        read_candidates(source=source, keep_column=["tag"])


def test_column_of_image_lists_yields_every_image(images, tmp_path):
    write_files(tmp_path, {"a.parquet": encode_table([{"images": images[:2]}, {"images": []}])})
    candidates = read_candidates(source=tmp_path / "a.parquet")
    assert set(candidates.artworks) == {"0-0", "0-1"}
    assert candidates.skip_reasons == {"1": "no image"}
