from pathlib import Path

import numpy as np

from gapgen.images.fragments import read_fragments
from gapgen.vae.curves import extract_curve, has_fine_detail
from gapgen.validation.reference import load_shipped_reference


def test_fine_detail_separates_traced_fragments_from_polygons(real_data):
    masks_by_name = dict(read_fragments(real_data / "repair/silhouettes"))
    (traced_subset,) = load_shipped_reference("stretched").subsets
    is_traced = [Path(name).stem in traced_subset.fragments for name in masks_by_name]
    curves = np.array([extract_curve(mask) for mask in masks_by_name.values()])
    assert np.mean(has_fine_detail(curves) == is_traced) > 0.95
