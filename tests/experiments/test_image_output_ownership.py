"""Each command that saves an image replaces its own output, but no foreign file."""

import pytest

import gapgen
from tests.support.factories import create_image


@pytest.fixture(params=["show", "evaluate", "sample_shapes"])
def run_command(request, tiny_dataset, read_ground_truth):
    commands = {
        "show": lambda out: gapgen.show(tiny_dataset, out, count=1),
        "evaluate": lambda out: gapgen.evaluate(
            tiny_dataset, read_ground_truth(tiny_dataset), picture=out
        ),
        "sample_shapes": lambda out: gapgen.sample_shapes(count=2, out=out, overwrite=True),
    }
    return commands[request.param]


def test_command_replaces_only_generated_image(run_command, tmp_path):
    output_path = tmp_path / "image.png"
    run_command(output_path)
    run_command(output_path)

    create_image(0).save(output_path)
    foreign_content = output_path.read_bytes()
    with pytest.raises(gapgen.UsageError, match="did not write"):
        run_command(output_path)
    assert output_path.read_bytes() == foreign_content
