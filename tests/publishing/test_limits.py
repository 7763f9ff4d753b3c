import pytest

import gapgen
from gapgen.dataset.manifest import read_manifest
from gapgen.publishing import limits

pytestmark = pytest.mark.usefixtures("stub_validation")


def test_dry_run_reports_exceeded_quotas(hub, minimal_dataset, monkeypatch, capsys):
    monkeypatch.setattr(limits, "FREE_PRIVATE_STORAGE_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_VIEWER_BYTES", 1000)
    gapgen.push(minimal_dataset, "ada/gap-2", dry_run=True)
    stderr = capsys.readouterr().err
    for phrase in ("private storage", "no viewer", "shows only the first"):
        assert phrase in stderr


def test_small_public_dataset_has_no_quota_notice(minimal_dataset):
    assert limits.list_quota_notices(read_manifest(minimal_dataset), is_private=False) == []


def test_push_rejects_too_many_files_in_a_directory(hub, minimal_dataset, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILES_PER_DIRECTORY", 2)
    with pytest.raises(gapgen.GapgenError, match="at most 2 files in a directory"):
        gapgen.push(minimal_dataset, "ada/gap-2")
    assert not hub.requests
