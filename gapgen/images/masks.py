"""Operations on boolean masks, shared by real fragments and generated shapes.

A mask is *solid* if it has one connected component and no holes, under both 4- and
8-connectivity. A *checkerboard* is a 2 x 2 block in which only one diagonal is set. It makes the
two connectivities disagree.
"""

import cv2
import numpy as np


def rasterise_outlines(outlines: np.ndarray, size: int) -> np.ndarray:
    """Stretch each closed outline to `size` x `size` pixels, and fill it.

    A pixel is set if its centre is inside the outline. `cv2.fillPoly` also sets every pixel that
    the outline passes through, which dilates a shape by half a pixel.

    Args:
        outlines: (outlines, vertices) complex coordinates, clockwise or counter-clockwise.
        size: The width and height of each mask.

    Returns:
        (outlines, size, size) bool.
    """
    polygons = np.concatenate([outlines, outlines[:, :1]], axis=1)
    has_negative_area = (polygons[:, :-1].conj() * polygons[:, 1:]).imag.sum(axis=1) < 0
    polygons[has_negative_area] = polygons[has_negative_area, ::-1]
    x = _stretch_to_pixel_indices(polygons.real, size)
    y = _stretch_to_pixel_indices(polygons.imag, size)
    outline_count, vertex_count = polygons.shape
    # The masks are rasterised as one image, stacked vertically.
    winding_numbers, run_lengths = compute_scanline_runs(
        x.ravel(),
        y.ravel(),
        ring_lengths=np.full(outline_count, vertex_count),
        ring_weights=np.ones(outline_count, np.int64),
        ring_row_offsets=size * np.arange(outline_count),
        shape=(outline_count * size, size),
    )
    return np.repeat(winding_numbers > 0, run_lengths).reshape(outline_count, size, size)


def compute_scanline_runs(
    x: np.ndarray,
    y: np.ndarray,
    ring_lengths: np.ndarray,
    ring_weights: np.ndarray,
    ring_row_offsets: np.ndarray,
    shape: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Rasterise closed rings, and return the int16 values and the lengths of the row-major runs.

    `x` and `y` hold the concatenated vertices, with pixel centres at integer coordinates. Each
    ring repeats its first vertex, and is drawn `ring_row_offsets` rows lower in an image of
    `shape`. A pixel's value is the sum over the rings of weight times winding number.
    """
    height, width = shape
    vertex_rows = np.ceil(y).astype(np.int64)
    row_steps = np.diff(vertex_rows)
    row_steps[ring_lengths.cumsum()[:-1] - 1] = 0  # no edge joins one ring to the next

    # There is one crossing for each edge and each row of pixel centres that it passes.
    crossing_counts = np.abs(row_steps)
    starts = np.repeat(np.arange(len(row_steps)), crossing_counts)
    top_rows = np.minimum(vertex_rows[:-1], vertex_rows[1:])
    rows = (top_rows + crossing_counts - crossing_counts.cumsum())[starts] + np.arange(len(starts))
    start_x, start_y = x[starts], y[starts]
    crossing_x = start_x + (rows - start_y) * (x[1:][starts] - start_x) / (y[1:][starts] - start_y)

    rows += np.repeat(ring_row_offsets, ring_lengths)[starts]
    pixel_indices = rows * width + np.ceil(crossing_x).astype(np.int64)
    value_changes = np.repeat(ring_weights, ring_lengths)[starts] * -np.sign(row_steps[starts])
    # The low 16 bits carry the change of value through the sort, which is faster than an argsort.
    sort_keys = np.sort((pixel_indices << 16) | (value_changes & 0xFFFF))
    values = np.zeros(len(sort_keys) + 1, np.int16)
    np.cumsum(sort_keys.astype(np.int16), out=values[1:])
    run_starts = np.concatenate([[0], sort_keys >> 16, [height * width]])
    return values, np.diff(run_starts)


def crop_mask(mask: np.ndarray) -> np.ndarray:
    """Return a view of `mask` that is cropped to its bounding box."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return mask[top : top + height, left : left + width]


def resize_mask(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize `mask`. An output pixel is set if it is at least half covered."""
    is_downscaling = width <= mask.shape[1] and height <= mask.shape[0]
    interpolation = cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
    return cv2.resize(mask.astype(np.float32), (width, height), interpolation=interpolation) >= 0.5


def extract_largest_component(mask: np.ndarray) -> np.ndarray:
    """Return the largest 8-connected component with its holes filled. It may be `mask` itself."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    if len(contours) <= 1:
        return mask
    component = np.zeros(mask.shape, np.uint8)
    largest_contour = max(contours, key=cv2.contourArea)
    cv2.drawContours(component, [largest_contour], contourIdx=0, color=1, thickness=cv2.FILLED)
    return component.view(bool)


def fill_box(mask: np.ndarray) -> np.ndarray:
    """Return a solid version of `mask` that touches all four borders of its array.

    An empty mask becomes a full mask. `mask` is not modified.
    """
    return _extend_to_borders(_make_solid(mask))


def fill_boxes(masks: np.ndarray) -> np.ndarray:
    """Apply `fill_box` in place to (masks, height, width) `masks`, and return them.

    Most generated masks need no change, and vectorised checks skip those quickly.
    """
    has_checkerboard = _detect_checkerboards(masks)
    borders = (masks[:, 0], masks[:, -1], masks[..., 0], masks[..., -1])
    touches_borders = np.asarray(np.all([border.any(axis=1) for border in borders], axis=0))
    for index, mask in enumerate(masks):
        if has_checkerboard[index] or len(cv2.findContoursLinkRuns(mask.view(np.uint8))[0]) > 1:
            mask[:] = fill_box(mask)
        elif not touches_borders[index]:
            mask[:] = _extend_to_borders(mask)
    return masks


def _stretch_to_pixel_indices(coordinates: np.ndarray, size: int) -> np.ndarray:
    """Scale each row of `coordinates` to span `size` pixels, whose centres are at integers."""
    coordinates = coordinates.astype(np.float64)
    scale = size / np.ptp(coordinates, axis=1, keepdims=True)
    return (coordinates - coordinates.min(axis=1, keepdims=True)) * scale - 0.5


def _detect_checkerboards(masks: np.ndarray) -> np.ndarray:
    """Return whether each mask contains a checkerboard. Eight pixels are processed per byte."""
    width = masks.shape[-1]
    pixels = np.packbits(masks, axis=-1)
    right_neighbours = pixels << 1
    right_neighbours[..., :-1] |= pixels[..., 1:] >> 7
    has_right_neighbour = np.packbits(np.arange(width) < width - 1)
    horizontal_changes = (pixels ^ right_neighbours) & has_right_neighbour
    vertical_changes = pixels[:, 1:] ^ pixels[:, :-1]
    checkerboards = horizontal_changes[:, 1:] & horizontal_changes[:, :-1] & vertical_changes
    return np.asarray(checkerboards.any(axis=(1, 2)))


def _make_solid(mask: np.ndarray) -> np.ndarray:
    """Return the largest component of `mask`, with its holes and checkerboards filled."""
    while True:
        mask = extract_largest_component(mask)
        horizontal_changes = mask[:, 1:] != mask[:, :-1]
        vertical_changes = mask[1:, 1:] != mask[:-1, 1:]
        checkerboards = horizontal_changes[1:] & horizontal_changes[:-1] & vertical_changes
        if not checkerboards.any():
            return mask
        mask = mask.copy()
        for block_corner in (mask[1:, 1:], mask[1:, :-1], mask[:-1, 1:], mask[:-1, :-1]):
            block_corner |= checkerboards


def _extend_to_borders(mask: np.ndarray) -> np.ndarray:
    """Return a solid mask that touches all four borders of the array. `mask` must be solid."""
    height, width = mask.shape
    left, top, box_width, box_height = cv2.boundingRect(mask.view(np.uint8))
    if (box_width, box_height) == (width, height):
        return mask
    if box_width == 0:
        return np.ones_like(mask)
    margins = (top, height - top - box_height, left, width - left - box_width)
    if max(margins) > 1:
        # Nearest-neighbour enlargement cannot split a component or create a hole.
        rows = (2 * np.arange(height) + 1) * box_height // (2 * height)
        columns = (2 * np.arange(width) + 1) * box_width // (2 * width)
        return crop_mask(mask)[rows][:, columns]
    # A sharp tip can reach the border between two pixel centres. Extend it by one pixel.
    extended_mask = mask.copy()
    for margin, source_view, target_view in zip(
        margins, _get_border_views(mask), _get_border_views(extended_mask), strict=True
    ):
        if margin:
            tip_columns = np.flatnonzero(source_view[1])
            middle_indices = [(len(tip_columns) - 1) // 2, len(tip_columns) // 2]
            target_view[0, tip_columns[middle_indices]] = True
    return _make_solid(extended_mask)


def _get_border_views(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return four views, whose first rows are the top, bottom, left and right borders."""
    return mask, mask[::-1], mask.T, mask.T[::-1]
