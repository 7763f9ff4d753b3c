"""The rendering pipeline: layout, shuffle, erosion, resampling, colour damage and user effects."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from gapgen.errors import UsageError
from gapgen.images.canvas import Canvas
from gapgen.images.geometry.pose import get_canvas_transform
from gapgen.puzzle import Puzzle
from gapgen.recipe import Recipe
from gapgen.render.cuts.layout import Cells, Layout
from gapgen.render.effects.erosion import erode_mask
from gapgen.render.effects.fade import Fade
from gapgen.render.effects.protocol import apply_effect
from gapgen.render.effects.wear import Wear
from gapgen.render.pixels import BoundingBox, get_bounding_box, paint_masked_pixels
from gapgen.render.renderer import Renderer
from gapgen.render.resample import read_rotated_piece, read_upright_piece
from gapgen.utils.hashing import RandomStreams

_BLANK_STD = 3.0  # a piece is blank if every channel's standard deviation is below this
_DISTRACTOR = -1  # the layout index, position and centre coordinates of a distractor
_MIN_REMAINING_PIECES = 2


def render_puzzle(
    canvas: Canvas,
    renderer: Renderer,
    streams: RandomStreams,
    distractor_loaders: Sequence[Callable[[], Canvas]] = (),
) -> Puzzle:
    """Cut `canvas` into a shuffled puzzle.

    Each of `distractor_loaders` returns the canvas of another artwork. It is called only if a
    distractor is cut from that canvas.
    """
    recipe = renderer.recipe
    piece_renderer = _PieceRenderer(renderer, streams)
    layout = piece_renderer.layout
    frame_size = layout.frame_size

    distractor_renderer = None
    if recipe.distractors:
        if not distractor_loaders:
            raise UsageError(
                f"distractors={recipe.distractors} requires other images to cut from, got none."
            )
        # Distractors are pieces of a second layout, so their shapes have the same distribution.
        distractor_streams = RandomStreams(streams.seed, f"{streams.puzzle_name}/distractors")
        distractor_renderer = _PieceRenderer(renderer, distractor_streams)
        frame_size = max(frame_size, distractor_renderer.layout.frame_size)

    layout_indices = _shuffle_pieces(len(layout.centers), recipe, streams)
    puzzle = _allocate_puzzle(recipe, layout, layout_indices, frame_size)
    for piece_index in np.flatnonzero(layout_indices != _DISTRACTOR).tolist():
        piece_renderer.render_piece(canvas, layout_indices[piece_index], puzzle, piece_index)
    if distractor_renderer is not None:
        distractor_indices = np.flatnonzero(layout_indices == _DISTRACTOR)
        rng = streams("distractors")
        _render_distractors(
            distractor_renderer, distractor_loaders, puzzle, distractor_indices, rng
        )
    return puzzle


def find_blank_pieces(pieces: np.ndarray) -> np.ndarray:
    """Return the `blank` column for (pieces, size, size, 4) RGBA pieces without wear or fading."""
    return np.array([_is_blank(piece, piece[..., 3] > 0) for piece in pieces])


def _shuffle_pieces(piece_count: int, recipe: Recipe, streams: RandomStreams) -> np.ndarray:
    """Return the layout index of each piece in the puzzle's list, or -1 for a distractor.

    Each step has a separate stream, so `missing` and `distractors` preserve the relative order.
    """
    layout_indices = streams("shuffle").permutation(piece_count)
    if recipe.missing:
        missing_count = min(recipe.missing, piece_count - _MIN_REMAINING_PIECES)
        removal_ranks = streams("missing").permutation(piece_count)
        layout_indices = layout_indices[removal_ranks[layout_indices] >= missing_count]
    if not recipe.distractors:
        return layout_indices
    total_count = len(layout_indices) + recipe.distractors
    is_target_piece = streams("intruding").permutation(total_count) >= recipe.distractors
    indices_with_distractors = np.full(total_count, _DISTRACTOR)
    indices_with_distractors[is_target_piece] = layout_indices
    return indices_with_distractors


def _allocate_puzzle(
    recipe: Recipe, layout: Layout, layout_indices: np.ndarray, frame_size: int
) -> Puzzle:
    """Return a puzzle with the layout's labels, and zeros for `pieces`, `rotations` and `blank`."""
    piece_count = len(layout_indices)
    is_target_piece = layout_indices != _DISTRACTOR
    pieces = np.zeros((piece_count, frame_size, frame_size, 4), np.uint8)
    centers = np.where(is_target_piece[:, None], layout.centers[layout_indices], _DISTRACTOR)
    adjacency = None
    if layout.adjacency is not None:
        is_target_pair = is_target_piece & is_target_piece[:, None]
        adjacency = layout.adjacency[np.ix_(layout_indices, layout_indices)] & is_target_pair
    if not layout.on_grid:
        return Puzzle(pieces=pieces, centers=centers, adjacency=adjacency)
    return Puzzle(
        pieces=pieces,
        positions=layout_indices,
        centers=centers,
        blank=np.zeros(piece_count, bool),
        grid=recipe.columns,
        rows=recipe.rows,
        adjacency=adjacency,
    )


def _render_distractors(
    piece_renderer: _PieceRenderer,
    canvas_loaders: Sequence[Callable[[], Canvas]],
    puzzle: Puzzle,
    piece_indices: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Fill `piece_indices` of `puzzle` with random pieces, assigned round-robin to the canvases."""
    distractor_count = len(piece_indices)
    piece_indices = rng.permutation(piece_indices)
    layout_order = rng.permutation(len(piece_renderer.layout.centers))
    layout_indices = np.resize(layout_order, distractor_count)
    loader_indices = rng.permutation(len(canvas_loaders))[:distractor_count]
    for offset, loader_index in enumerate(loader_indices.tolist()):
        canvas = canvas_loaders[loader_index]()
        for index in range(offset, distractor_count, len(canvas_loaders)):
            piece_renderer.render_piece(
                canvas, int(layout_indices[index]), puzzle, piece_indices[index]
            )


class _PieceRenderer:
    """Renders the pieces of one layout. A piece does not depend on which others are rendered."""

    def __init__(self, renderer: Renderer, streams: RandomStreams) -> None:
        recipe = renderer.recipe
        self._recipe = recipe
        self._effects = renderer.effects
        self._streams = streams
        self.layout = renderer.create_layout(streams)
        if recipe.rotate == "quarter" and isinstance(self.layout, Cells) and self.layout.upright:
            self.layout.randomise_orientations(streams("mask turns"))
        self._fade = Fade(recipe.fade, recipe.piece_size, streams("fade")) if recipe.fade else None
        self._wear = Wear(recipe.wear, recipe.piece_size) if recipe.wear else None
        self._rotations = self._sample_rotations()

    def render_piece(
        self, canvas: Canvas, layout_index: int, puzzle: Puzzle, piece_index: int
    ) -> None:
        """Render piece `layout_index` of the layout into entry `piece_index` of `puzzle`."""
        rotation_degrees = float(self._rotations[layout_index])
        mask, box = self._create_cropped_mask(layout_index, rotation_degrees)
        # Erosion precedes resampling, so that only source pixels under the final mask are read.
        colours = self._read_colours(canvas, layout_index, rotation_degrees, mask, box)

        image = puzzle.pieces[piece_index]
        padding = (len(image) - self.layout.frame_size) // 2  # the other layout's may be larger
        region = image[padding:, padding:][box]
        paint_masked_pixels(region, colours, mask)
        if puzzle.grid:  # stains do not help to place a piece, so this precedes colour damage
            puzzle.blank[piece_index] = _is_blank(region, mask)
        if self._fade:
            self._fade(region, self._streams(f"fade {layout_index}"))
        if self._wear:
            self._wear(region, self._streams(f"wear {layout_index}"))

        if self._recipe.rotate == "quarter":
            packed_pixels = image.view(np.uint32)
            packed_pixels[:] = np.rot90(packed_pixels, int(rotation_degrees // 90))
        for effect_index, effect in enumerate(self._effects):
            rng = self._streams(f"effect {effect_index} {layout_index}")
            image[:] = apply_effect(effect, image, rng)
        puzzle.rotations[piece_index] = rotation_degrees

    def _sample_rotations(self) -> np.ndarray:
        """Return a float32 rotation in degrees, in [0, 360), for each piece of the layout."""
        piece_count = len(self.layout.centers)
        if self._recipe.rotate == "none":
            return np.zeros(piece_count, np.float32)
        rotations = self._streams("rotation").random(piece_count, np.float32) * 360 % 360
        if self._recipe.rotate == "quarter":
            rotations -= rotations % 90
        return rotations

    def _create_cropped_mask(
        self, layout_index: int, rotation_degrees: float
    ) -> tuple[np.ndarray, BoundingBox]:
        """Return a piece's eroded mask, and the box of the piece's image that it is cropped to."""
        recipe = self._recipe
        free_rotation = rotation_degrees if recipe.rotate == "free" else None
        mask = self.layout.get_mask(layout_index, free_rotation)
        box = get_bounding_box(mask)
        mask = mask[box]
        if recipe.erosion and not self.layout.eroded:
            rng = self._streams(f"erosion {layout_index}")
            mask = erode_mask(mask, recipe.erosion, recipe.piece_size, rng)
        return mask, box

    def _read_colours(
        self,
        canvas: Canvas,
        layout_index: int,
        rotation_degrees: float,
        mask: np.ndarray,
        box: BoundingBox,
    ) -> np.ndarray:
        """Return the RGB colours under a cropped mask. Only a free rotation is applied here."""
        rows, columns = box
        frame_size = self.layout.frame_size
        center = self.layout.centers[layout_index]
        if self._recipe.rotate == "free":
            matrix = get_canvas_transform(frame_size, rotation_degrees, center)
            matrix[:, 2] = matrix @ (columns.start, rows.start, 1)  # move the origin to the box
            return read_rotated_piece(canvas, matrix, mask)
        frame_left, frame_top = (int(coordinate - frame_size / 2) for coordinate in center.tolist())
        return read_upright_piece(
            canvas,
            frame_left + columns.start,
            frame_top + rows.start,
            mask,
            hides_axes=self._recipe.rotate == "quarter",
        )


def _is_blank(colours: np.ndarray, mask: np.ndarray) -> bool:
    mask_bytes = mask.view(np.uint8)
    max_squared_deviation = _BLANK_STD**2 * cv2.countNonZero(mask_bytes)
    # A subset of the rows never has a larger sum of squared deviations than all rows. So every
    # eighth row suffices to reject most pieces.
    sampled_rows = slice(len(mask) // 16, None, 8)
    return (
        _sum_squared_deviations(colours[sampled_rows], mask_bytes[sampled_rows])
        < max_squared_deviation
        and _sum_squared_deviations(colours, mask_bytes) < max_squared_deviation
    )


def _sum_squared_deviations(colours: np.ndarray, mask: np.ndarray) -> float:
    """Return the largest per-channel sum of squared deviations under a uint8 `mask`."""
    _, channel_stds = cv2.meanStdDev(colours, mask=mask)
    return max(channel_stds.ravel().tolist()) ** 2 * cv2.countNonZero(mask)
