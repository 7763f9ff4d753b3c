"""The dataset card's credits for built-in sources, built-in shapes and unattributed inputs."""

from gapgen.recipe import OUTLINE_0_1, REAL_SHAPES_PREFIX
from gapgen.spec import Credit

REPAIR_TERMS = (
    "RePAIR's terms apply. They are reported to be custom and non-commercial: read them before "
    "you use or share this dataset."
)
_MASKED_CELLS_DESCRIPTION = (
    "Each piece is one cell of a grid, masked to the outline of an eroded fragment, so neighbours "
    "no longer fit."
)
_REPAIR_MODEL_CREDIT = Credit(
    description=_MASKED_CELLS_DESCRIPTION,
    license="repair-terms",
    terms=f"They come from a model trained on RePAIR, so {REPAIR_TERMS}",
    limits=(
        "The shapes come from a small model of fresco fragments from one site, Pompeii, stretched "
        "to fill a square cell. They say nothing of a piece's neighbours.",
    ),
)
REAL_OUTLINES_CREDIT = Credit(
    description=_MASKED_CELLS_DESCRIPTION,
    license="real-outlines",
    terms="They are the outlines of real fragments that the builder supplied, each kept to one "
    f"split, and those fragments' terms apply. If they are RePAIR's, {REPAIR_TERMS}",
)
_SQUARES_CREDIT = Credit(
    description="Each piece starts as a whole square cell.",
    license="square-pieces",
    terms="They start as plain squares. No trained model was used.",
)
_CUSTOM_MODEL_CREDIT = Credit(
    description=_MASKED_CELLS_DESCRIPTION,
    license="custom-shapes",
    terms="They come from the builder's own model, and the terms of its training data apply. "
    f"If that was RePAIR, {REPAIR_TERMS}",
)
FRACTURE_CREDIT = Credit(
    description="Each image is broken like plaster into mating pieces of unequal size.",
    license="fractured",
    terms="They are drawn by a procedure, not by a trained model. Its settings were tuned to "
    "measurements of RePAIR fragments.",
)

CUSTOM_IMAGES_CREDIT = Credit(
    description="images that the builder supplied",
    source_id="The image's name within its source.",
)
IMPORTED_IMAGES_CREDIT = Credit(
    description="HDF5 files in the layout of the GAP datasets, whose authors publish theirs as "
    "Ofirish/GAP",
    limits=("The authors' own files are reported to be under CC BY-NC 4.0.",),
)
IMPORTED_SHAPES_CREDIT = Credit(
    description="",
    license="imported-shapes",
    terms="They came with the imported files. If those are GAP's or gapgen's, they come from a "
    f"model trained on RePAIR, and {REPAIR_TERMS}",
)
MET_CREDIT = Credit(
    description="public-domain artworks of The Metropolitan Museum of Art",
    license="cc0",
    terms="The artworks and their records are The Metropolitan Museum of Art's Open Access data, "
    "under CC0. The Met does not endorse this dataset.",
    attribution="The artworks come from The Metropolitan Museum of Art "
    "(https://www.metmuseum.org), "
    "and each row's url leads to its object.",
    source_id="The Met's object ID.",
    limits=(
        "One museum's collection is not a fair sample of the world's art. Many photographs show an "
        "object on a plain ground, and some artworks show nudity or violence.",
        "Pretrained models may have seen these artworks, and other datasets from the Met may share "
        "some, the GAP authors' among them.",
    ),
)
SAMPLE_CREDIT = Credit(
    description="sample photographs",
    license="public-domain",
    terms="The photographs are public-domain and CC0 images that come with scikit-image. "
    "The artist column credits them.",
    source_id="The photograph's file name.",
    limits=("So few photographs serve to try out code, not to train or compare solvers.",),
)


def get_shapes_credit(shapes: str) -> Credit:
    """Return the credit of a grid cut, given the recipe's `shapes` setting."""
    if shapes.startswith(REAL_SHAPES_PREFIX):
        return REAL_OUTLINES_CREDIT
    if shapes in ("outline", OUTLINE_0_1, "paper"):
        return _REPAIR_MODEL_CREDIT
    return _SQUARES_CREDIT if shapes == "square" else _CUSTOM_MODEL_CREDIT
