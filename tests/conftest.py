"""Isolates the tests from the user's environment, caches and network."""

import os
import tempfile

import pytest

_UNREACHABLE_URL = "http://127.0.0.1:9"

# `datasets` and `huggingface_hub` read these variables on import, so they are set before any test
# module is collected. GAPGEN_DATA enables the tests on real data.
for variable in list(os.environ):
    if (
        variable.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "GAPGEN_"))
        and variable != "GAPGEN_DATA"
    ):
        del os.environ[variable]
os.environ |= {
    "HF_ENDPOINT": _UNREACHABLE_URL,
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GAPGEN_MET_API": _UNREACHABLE_URL,
}
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every subprocess compiles gapgen again.
os.environ.setdefault("OMP_NUM_THREADS", "1")
_hf_home = tempfile.TemporaryDirectory(prefix="gapgen-tests-hf-", ignore_cleanup_errors=True)
os.environ["HF_HOME"] = _hf_home.name

pytest_plugins = ["tests.support.fixtures"]


def pytest_unconfigure():
    _hf_home.cleanup()


@pytest.fixture(scope="session", autouse=True)
def configure_session(tmp_path_factory):
    """Print log messages as the CLI does, and give session-scoped fixtures a temporary cache."""
    from gapgen.utils.progress import configure_console_logging

    configure_console_logging()
    os.environ["GAPGEN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def report_plotters():
    """Replace a validation report's plots, which take half of its time, with blank files.

    Yields the real functions by name, for the tests of the report to restore.
    """
    from PIL import Image

    from gapgen.validation.report import figures

    def save_blank_plot(piece_features, reference, dataset_name, path_stem):
        for suffix in (".png", ".pdf"):
            Image.new("L", (1, 1)).save(path_stem.with_suffix(suffix), "PNG")

    plotters = {name: getattr(figures, name) for name in ("save_box_plots", "save_pca_plot")}
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in plotters:
            monkeypatch.setattr(figures, name, save_blank_plot)
        yield plotters


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GAPGEN_CACHE", str(tmp_path_factory.mktemp("cache")))
