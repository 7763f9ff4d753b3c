"""An output may replace only files that gapgen wrote."""

import pytest

from gapgen.errors import GapgenError, UsageError
from gapgen.utils.files import create_temporary_path, write_file
from gapgen.utils.ownership import (
    list_relative_paths,
    validate_output_directory,
    validate_output_file,
    validate_writable,
)

GENERATED_CONTENT = "generated"
SUFFIXES = [".csv", ".tsv"]


def is_generated_file(path):
    return path.read_text() == GENERATED_CONTENT


def is_generated_filename(filename):
    return filename == "nested/generated.csv"


def test_new_output_file_is_accepted_with_home_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    assert validate_output_file("~/a.CSV", SUFFIXES, is_generated_file) == tmp_path / "a.CSV"
    assert list(tmp_path.iterdir()) == []


def test_output_file_with_wrong_suffix_is_rejected(tmp_path):
    with pytest.raises(UsageError, match=r"must end in \.csv or \.tsv"):
        validate_output_file(tmp_path / "a.txt", SUFFIXES, is_generated_file)


def test_generated_file_is_replaceable_only_with_overwrite(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(GENERATED_CONTENT)
    assert validate_output_file(path, SUFFIXES, is_generated_file, overwrite=True) == path
    with pytest.raises(UsageError, match="--overwrite"):
        validate_output_file(path, SUFFIXES, is_generated_file, overwrite=False)


@pytest.mark.parametrize(
    "filename", ["foreign.csv", "directory.csv", "symlink.csv", "dangling-symlink.csv"]
)
def test_output_file_that_is_not_a_generated_regular_file_is_rejected(tmp_path, filename):
    (tmp_path / "generated.csv").write_text(GENERATED_CONTENT)
    (tmp_path / "foreign.csv").write_text("user data")
    (tmp_path / "directory.csv").mkdir()
    (tmp_path / "symlink.csv").symlink_to(tmp_path / "generated.csv")
    (tmp_path / "dangling-symlink.csv").symlink_to(tmp_path / "absent.csv")
    with pytest.raises(UsageError, match="did not write"):
        validate_output_file(tmp_path / filename, SUFFIXES, is_generated_file, overwrite=True)


def test_absent_output_directory_is_accepted_and_not_created(tmp_path):
    validate_output_directory(tmp_path / "absent", is_generated_filename)
    assert list(tmp_path.iterdir()) == []


def test_output_directory_that_is_a_file_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(GapgenError, match="is a file"):
        validate_output_directory(tmp_path / "file", is_generated_filename)


def test_output_directory_error_lists_only_foreign_files(tmp_path):
    for filename in ("nested/generated.csv", ".DS_Store", "nested/Thumbs.db", "nested/.notes.tmp"):
        write_file(tmp_path / filename, "", sync=False)
    (tmp_path / "symlink").symlink_to(tmp_path / "absent")
    with create_temporary_path(tmp_path) as temporary_path:
        temporary_path.touch()
        with pytest.raises(GapgenError, match=r"such as nested/\.notes\.tmp, symlink\. "):
            validate_output_directory(tmp_path, is_generated_filename)


def test_output_directory_error_lists_at_most_three_files(tmp_path):
    for filename in "abcd":
        (tmp_path / filename).touch()
    with pytest.raises(GapgenError, match=r"such as a, b, c\. "):
        validate_output_directory(tmp_path, is_generated_filename)


def test_filenames_restricts_the_check_to_files_that_will_be_written(tmp_path):
    (tmp_path / "notes.txt").touch()
    validate_output_directory(tmp_path, is_generated_filename, filenames=["new.csv"])
    with pytest.raises(GapgenError, match=r"notes\.txt"):
        validate_output_directory(tmp_path, is_generated_filename, filenames=["notes.txt"])


def test_validate_writable_creates_an_empty_directory(tmp_path):
    directory = tmp_path / "parent" / "output"
    validate_writable(directory)
    assert list(directory.iterdir()) == []


def test_validate_writable_rejects_a_path_below_a_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(GapgenError, match="Cannot write to"):
        validate_writable(tmp_path / "file" / "output")


def test_relative_paths_are_sorted_and_do_not_follow_symlinks(tmp_path):
    write_file(tmp_path / "nested" / "a.csv", "", sync=False)
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "nested")
    assert list_relative_paths(tmp_path) == ["link", "nested/a.csv"]
