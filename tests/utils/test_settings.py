"""Errors in settings name the setting, its value and any similar name."""

import pytest
from pydantic import BaseModel, Field

from gapgen.errors import UsageError
from gapgen.utils.settings import read_toml, validate_settings


class OptimiserSettings(BaseModel):
    learning_rate: float = Field(default=0.1, gt=0)
    steps: int = 1


def test_unknown_setting_suggests_the_most_similar_name():
    with pytest.raises(UsageError, match=r"stpes = 3: no such setting\. Did you mean 'steps'\?"):
        validate_settings(OptimiserSettings, {"stpes": 3})


def test_unknown_setting_without_a_similar_name_has_no_suggestion():
    with pytest.raises(UsageError, match=r"^colour = 3: no such setting$"):
        validate_settings(OptimiserSettings, {"colour": 3})


def test_error_names_every_invalid_value():
    with pytest.raises(UsageError, match=r"learning_rate = 0: .*; steps = 'many': "):
        validate_settings(OptimiserSettings, {"learning_rate": 0, "steps": "many"})


def test_toml_keys_are_normalised(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text("Learning-Rate = 0.5")
    assert read_toml(path) == {"learning_rate": 0.5}


def test_toml_setting_in_two_spellings_is_rejected(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text("learning-rate = 0.5\nlearning_rate = 0.2")
    with pytest.raises(UsageError, match="learning_rate twice"):
        read_toml(path)
