import json

import pytest

from gapgen import GapgenError
from gapgen.dataset.manifest import read_manifest


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda manifest: manifest.update(format_version=4), "Upgrade gapgen"),
        (lambda manifest: manifest["other_files"][0].update(path="../outside"), "damaged"),
        (lambda manifest: manifest["splits"]["test"][0].update(path="/outside"), "damaged"),
        (lambda manifest: manifest.update(splits={}), "damaged"),
        (dict.clear, "damaged"),
    ],
    ids=["newer format", "parent path", "absolute path", "no splits", "empty"],
)
def test_invalid_manifest_is_rejected(tiny_dataset, tmp_path, modify, message):
    manifest = json.loads((tiny_dataset / "manifest.json").read_text())
    modify(manifest)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(GapgenError, match=message):
        read_manifest(tmp_path)
