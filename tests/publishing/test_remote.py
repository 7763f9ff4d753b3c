import hf_xet
from huggingface_hub import RepoFile

from gapgen.publishing.remote import UploadFile


def test_content_is_compared_by_xet_hash_if_no_lfs_hash_is_listed(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"content")
    (file_info,) = hf_xet.hash_files([str(path)])
    remote_file = RepoFile(path="file", size=7, oid="0" * 40, xetHash=file_info.hash)
    assert UploadFile.from_bytes(b"content").has_same_content(remote_file)
    assert not UploadFile.from_bytes(b"CONTENT").has_same_content(remote_file)
