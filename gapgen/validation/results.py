"""The schema of `report.json`. Importing this module loads no numerical library."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict

RESULTS_FILENAME = "report.json"
PAGE_FILENAME = "index.html"

Status = Literal["passed", "failed", "reported", "not checked"]
"""A check is "reported" if it was measured but cannot fail this kind of dataset."""

Normalisation = Literal["stretched", "aspect kept"]
"""How a fragment's mask is scaled to a square: filling it, or preserving the aspect ratio."""


def _round_statistic(value: float) -> float:
    """Round `value` to five significant digits, and convert -0.0 to 0.0.

    Five digits exceed the precision of every estimate here, and make the stored value independent
    of a library's summation order.
    """
    return float(f"{value:.5g}") + 0.0


RoundedFloat = Annotated[float, AfterValidator(_round_statistic)]


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True)


class Check(_FrozenModel):
    """The outcome of one check.

    Attributes:
        name: The condition that was checked.
        status: "passed", "failed", "not checked", or "reported" if the value was measured but
            cannot fail this kind of dataset.
        detail: The measurement, or the reason why the check could not run.
        faults: The first few error messages, each naming its file or row.
    """

    name: str
    status: Status
    detail: str
    faults: list[str] = []


class Probe(Check):
    """An attempt to predict a label from a cue that should be independent of it.

    The optional attributes are None if `status` is "not checked".

    Attributes:
        accuracy: The fraction of held-out pieces that were predicted correctly, from 0 to 1.
        chance: The expected accuracy of a random prediction.
        limit: The lowest accuracy at which a significant result fails.
        p_value: The p-value of a one-sided binomial test of `accuracy` against `chance`.
        pieces: The number of held-out pieces.
    """

    accuracy: RoundedFloat | None = None
    chance: RoundedFloat | None = None
    limit: RoundedFloat | None = None
    p_value: RoundedFloat | None = None
    pieces: int = 0


class Score(_FrozenModel):
    """A two-sample statistic and its noise floor.

    Attributes:
        value: The statistic between the dataset and the reference.
        floor: The same statistic between two random halves of the reference.
    """

    value: RoundedFloat
    floor: RoundedFloat


class FeatureComparison(_FrozenModel):
    """The distribution of one shape feature in the dataset and in the reference.

    Lengths are in pixels and areas in square pixels, measured on 128 x 128 masks.

    Attributes:
        name: The feature, such as "area".
        mean: The mean over the sampled pieces.
        sd: The sample standard deviation over those pieces.
        real_mean: The mean over the reference fragments.
        real_sd: The sample standard deviation over those fragments.
        difference: `mean / real_mean - 1`, or None if the real mean is 0.
        interval: The 99% bootstrap interval of `difference`, or None if the real mean is 0.
        ks: The Kolmogorov-Smirnov statistic, from 0 to 1.
        wasserstein: The Wasserstein distance, in the feature's unit.
    """

    name: str
    mean: RoundedFloat
    sd: RoundedFloat
    real_mean: RoundedFloat
    real_sd: RoundedFloat
    difference: Score | None
    interval: tuple[RoundedFloat, RoundedFloat] | None
    ks: Score
    wasserstein: Score


class ReferenceComparison(_FrozenModel):
    """The comparison of the sampled pieces with one set of real fragments.

    The three scores are None with fewer than 20 pieces or fragments, or with pieces under 128 px.

    Attributes:
        name: The name of the fragment set.
        fragments: The number of fragments in the set.
        features: One comparison for each of the eight shape features.
        auc: The ROC AUC of a cross-validated classifier on the eight features. 0.5 means that
            pieces and fragments are indistinguishable.
        auc_extended: The same, with additional outline descriptors.
        coverage: The fraction of real fragments that have a piece among their nearest neighbours.
    """

    name: str
    fragments: int
    features: list[FeatureComparison]
    auc: Score | None
    auc_extended: Score | None
    coverage: Score | None


class PrincipalComponent(_FrozenModel):
    """A principal component of the reference's standardised features.

    Attributes:
        explained: The fraction of the variance that the component explains.
        loadings: The component's coefficient for each feature.
    """

    explained: RoundedFloat
    loadings: dict[str, RoundedFloat]


class ShapeResults(_FrozenModel):
    """The comparison of single pieces with real fragments.

    Attributes:
        pieces: The number of pieces in the seeded sample.
        normalised: How the fragments were scaled to a square: "stretched" or "aspect kept".
        reference: A description of the real fragments.
        notes: Caveats that apply to this dataset.
        comparisons: The comparison with the whole reference, then with each of its subsets.
        components: The principal components, in order of decreasing variance.
    """

    pieces: int
    normalised: Normalisation
    reference: str
    notes: list[str]
    comparisons: list[ReferenceComparison]
    components: list[PrincipalComponent]


class AssemblyStatistic(_FrozenModel):
    """One statistic of solved puzzles, such as the median gap between pieces.

    Attributes:
        name: The statistic's identifier.
        mean: The mean over the sampled puzzles, weighted to match the real piece counts.
        real_mean: The mean over the real puzzles.
    """

    name: str
    mean: RoundedFloat
    real_mean: RoundedFloat


class AssemblyResults(_FrozenModel):
    """The comparison of solved puzzles with real puzzles that have a similar piece count.

    Attributes:
        puzzles: The number of sampled puzzles that were matched with a real puzzle.
        real_puzzles: The number of real puzzles that have a match.
        reference: A description of the real puzzles.
        figures: The assembly statistics.
        auc: The ROC AUC of a classifier on those statistics, or None with too few puzzles.
        auc_pieces: The same, for a classifier on the eight features of single pieces.
    """

    puzzles: int
    real_puzzles: int
    reference: str
    figures: list[AssemblyStatistic]
    auc: Score | None
    auc_pieces: Score | None


class SplitContent(_FrozenModel):
    """The content of one split. Fractions are from 0 to 1.

    Attributes:
        puzzles: The number of puzzles with valid labels.
        artworks: The number of artworks, or None for imported data that does not identify them.
        blank_pieces: The fraction of pieces that are too uniform to distinguish.
        ambiguous_puzzles: The fraction of puzzles with two or more blank pieces.
        in_parts: The fraction of puzzles whose adjacency graph is disconnected.
        enlarged_artworks: The fraction of artworks that were upscaled, or None if unknown.
        counts: For each of department, period, culture and medium, the number of puzzles with each
            of the dataset's most frequent values.
        other: For each of those columns, the number of puzzles with a less frequent value.
        unknown: For each of those columns, the number of puzzles with an empty value.
    """

    puzzles: int
    artworks: int | None
    blank_pieces: RoundedFloat
    ambiguous_puzzles: RoundedFloat
    in_parts: RoundedFloat = 0
    enlarged_artworks: RoundedFloat | None
    counts: dict[str, dict[str, int]]
    other: dict[str, int]
    unknown: dict[str, int]


class Results(_FrozenModel):
    """All results of one validation, as stored in `report.json`.

    Attributes:
        passed: Whether no check failed.
        failures: One message for each reported error, naming its check.
        manifest_sha256: The hexadecimal SHA-256 of the dataset's `manifest.json`.
        files: Every file of the report, relative to the report directory.
        dataset: A one-line summary of the dataset's size and settings.
        integrity: The checks of files, labels, images and splits.
        probes: The shortcut probes.
        shape_checks: The checks of mean area, solidity and circularity.
        shapes: The shape statistics, or None if fewer than four pieces could be measured.
        assemblies: The assembly statistics. None unless the pieces mate and real puzzles with a
            similar piece count are available.
        content: The content of each split, by split name.
    """

    passed: bool
    failures: list[str]
    manifest_sha256: str
    files: list[str]
    dataset: str
    integrity: list[Check]
    probes: list[Probe]
    shape_checks: list[Check]
    shapes: ShapeResults | None
    assemblies: AssemblyResults | None = None
    content: dict[str, SplitContent]

    @property
    def checks(self) -> list[Check]:
        """The integrity checks, the probes and the shape checks, in that order."""
        return [*self.integrity, *self.probes, *self.shape_checks]
