"""The exports of `gapgen` are documented, typed and introspectable."""

import doctest
import inspect
import re
import typing
from importlib.metadata import version

import docstring_parser
import pytest

import gapgen
from gapgen.recipe import Recipe
from tools.generate_keywords import OUTPUT_PATH, generate_source

EXPORTS = {name: getattr(gapgen, name) for name in gapgen.__all__ if name != "metrics"}
EXPORTS |= {name: getattr(gapgen.metrics, name) for name in ("GridMetrics", "PoseMetrics")}
FUNCTIONS = [name for name, export in EXPORTS.items() if inspect.isfunction(export)]
FUNCTIONS_WITH_SETTINGS = ["build", "cut", "harvest", "sweep", "train_solver", "EndlessPuzzles"]
MAIN_ENTRY_POINTS = {
    "build",
    "cut",
    "solve",
    "evaluate",
    "compare",
    "StoredPuzzles",
    "EndlessPuzzles",
}
EXPORTS_WITH_EXAMPLES = {
    name for name, export in EXPORTS.items() if ">>>" in (export.__doc__ or "")
}


def iterate_gapgen_classes(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("gapgen."):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from iterate_gapgen_classes(argument)


def test_version_is_exported():
    assert gapgen.__version__ == version("gapgen")


@pytest.mark.parametrize("name", EXPORTS)
def test_export_has_docstring_and_signature(name):
    assert EXPORTS[name].__doc__
    assert isinstance(inspect.signature(EXPORTS[name]), inspect.Signature)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_describes_every_parameter_and_the_result(name):
    docstring = docstring_parser.parse(inspect.getdoc(EXPORTS[name]))
    documented_names = [entry.arg_name.lstrip("*") for entry in docstring.params]
    assert documented_names == list(inspect.signature(EXPORTS[name]).parameters)
    assert docstring.returns


@pytest.mark.parametrize("name", FUNCTIONS)
def test_types_in_signature_are_exported(name):
    signature = inspect.signature(EXPORTS[name])
    annotations = [parameter.annotation for parameter in signature.parameters.values()]
    for annotation in (*annotations, signature.return_annotation):
        for gapgen_class in iterate_gapgen_classes(annotation):
            assert EXPORTS.get(gapgen_class.__name__) is gapgen_class


@pytest.mark.parametrize("name", FUNCTIONS_WITH_SETTINGS)
def test_recipe_settings_appear_in_signature_and_help(name):
    parameters = inspect.signature(EXPORTS[name]).parameters
    for setting, field in Recipe.model_fields.items():
        assert parameters[setting].default == field.default
        assert re.search(rf"^ +{setting}: \S", EXPORTS[name].__doc__, re.MULTILINE)


def test_generated_keywords_match_the_settings_models():
    assert OUTPUT_PATH.read_text() == generate_source(), "Run `make keywords`."


def test_unknown_setting_suggests_the_nearest_name():
    with pytest.raises(gapgen.UsageError, match="Did you mean 'grid'"):
        gapgen.build(gird=3)
    with pytest.raises(gapgen.UsageError, match="Did you mean 'steps'"):
        gapgen.train_solver("seam", "model", source="sample", stesp=3)


def test_main_entry_points_have_examples():
    assert MAIN_ENTRY_POINTS <= EXPORTS_WITH_EXAMPLES


@pytest.mark.parametrize("name", sorted(EXPORTS_WITH_EXAMPLES))
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(EXPORTS[name].__doc__, {}, name, None, None)
    report = []
    results = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert results.failed == 0, "".join(report)
