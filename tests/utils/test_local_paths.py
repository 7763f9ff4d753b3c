import pytest

from gapgen.utils.local_paths import has_local_path, remove_local_directories, shorten_local_ids


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ada/scans/4.jpg", "4.jpg"),
        ("home/ada/Pictures/4.jpg", "4.jpg"),
        ("scans.zip/home/ada/Pictures/4.jpg", "scans.zip/4.jpg"),
        ("Scan of /Users/Ada Lee/My Walls/4.jpg, cropped", "Scan of 4.jpg, cropped"),
        (r"C:\Users\Ada Lee\Pictures\4.jpg", "4.jpg"),
        (r'{"path": "C:\\Users\\ada\\4.jpg"}', '{"path": "4.jpg"}'),
        ("C:/Users/ada/4.jpg", "4.jpg"),
        (r"\\server\share\ada\4.jpg", "4.jpg"),
        ("file:///data/ada/4.jpg", "4.jpg"),
        ("/mnt/project/4.jpg", "4.jpg"),
        ("~/project/4.jpg", "4.jpg"),
    ],
)
def test_local_path_is_reduced_to_its_filename(text, expected):
    assert has_local_path(text)
    assert remove_local_directories(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "https://example.org/home/ada/Pictures/4.jpg?from=/Users/ada/",
        "train/home/4.jpg",
        "home/kitchen/4.jpg",
        "H: 3 1/2 in.; W: 1/4 in.",
        "/m/01g317",
    ],
)
def test_other_text_is_not_a_local_path(text):
    assert not has_local_path(text)
    assert shorten_local_ids([text, "office/1.jpg"]) == {}


@pytest.mark.parametrize(
    ("source_ids", "expected"),
    [
        (["home/ada/x/cat/1.jpg", "home/ada/x/dog/1.jpg"], ["cat/1.jpg", "dog/1.jpg"]),
        (["/home/ada/1.jpg", "/home/bo/2.jpg"], ["1.jpg", "2.jpg"]),
        (["/data/project/1.jpg", "2.jpg"], ["1.jpg"]),
    ],
)
def test_shortened_ids_have_no_local_directories(source_ids, expected):
    assert list(shorten_local_ids(source_ids).values()) == expected
