"""Numba kernels that blend depth-sorted splats into pixels, and carry gradients back.

The picture is cut into tiles of 32x32 pixels, which threads share out. A tile is 8x8 blocks of
4x4 pixels, and a block is one vector. Each splat visits only the blocks of its bounding box.
Per-pixel state lives in that order, [tile, plane, block * 16 + lane], so a tile's stays in cache.
"""

import math
from typing import Any

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

from thermal4d_ros.render.conventions import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE
from thermal4d_ros.render.lanes import WIDTH, any_of, exp2, load, repeat, store, total, where
from thermal4d_ros.render.projection import GEOMETRY_COLUMNS, OPTIONS, Floats

Indices = NDArray[np.int32]

TILE_PX = 32
_BLOCK_PX = 4
_ACROSS = TILE_PX // _BLOCK_PX
_BLOCKS = _ACROSS**2
_LANE_X = (np.arange(WIDTH) % _BLOCK_PX + 0.5).astype(np.float32)
_LANE_Y = (np.arange(WIDTH) // _BLOCK_PX + 0.5).astype(np.float32)
_LOG2_E = np.float32(math.log2(math.e))
_MIN_LOG2_ALPHA = np.float32(math.log2(MIN_ALPHA))


@njit(**OPTIONS)
def bin_splats(
    splats: Floats,  # [N, 7 + C]
    radii: Indices,  # [N, 2]
    order: NDArray[np.int64],  # [V] visible rows, nearest first
    width: int,
    height: int,
) -> tuple[Indices, Indices, Indices]:
    """List each tile's splats, nearest first.

    Returns where each tile's list starts [tiles + 1], the lists as places in `order`, and each
    splat's first and last block [V, 4] as left, right, top, bottom.
    """
    columns, rows = -(-width // TILE_PX), -(-height // TILE_PX)
    boxes = np.empty((len(order), 4), np.int32)
    starts = np.zeros(columns * rows + 1, np.int32)
    for n in range(len(order)):
        i = order[n]
        for axis, size in ((0, width), (1, height)):
            low, high = (
                splats[i, axis] - radii[i, axis] + 0.5,
                splats[i, axis] + radii[i, axis] - 0.5,
            )
            boxes[n, 2 * axis] = int(min(max(low, 0), size - 1)) // _BLOCK_PX
            boxes[n, 2 * axis + 1] = int(min(max(high, 0), size - 1)) // _BLOCK_PX
        for row in range(boxes[n, 2] // _ACROSS, boxes[n, 3] // _ACROSS + 1):
            for column in range(boxes[n, 0] // _ACROSS, boxes[n, 1] // _ACROSS + 1):
                starts[row * columns + column + 1] += 1
    for tile in range(columns * rows):
        starts[tile + 1] += starts[tile]
    members, ends = np.empty(starts[-1], np.int32), starts.copy()
    for n in range(len(order)):
        for row in range(boxes[n, 2] // _ACROSS, boxes[n, 3] // _ACROSS + 1):
            for column in range(boxes[n, 0] // _ACROSS, boxes[n, 1] // _ACROSS + 1):
                members[ends[row * columns + column]] = n
                ends[row * columns + column] += 1
    return starts, members, boxes


@njit(inline="always", **OPTIONS)
def _blocks_in_tile(boxes: Indices, n: int, left: int, top: int) -> tuple[int, int, int, int]:
    return (
        max(boxes[n, 0] - left, 0),
        min(boxes[n, 1] - left + 1, _ACROSS),
        max(boxes[n, 2] - top, 0),
        min(boxes[n, 3] - top + 1, _ACROSS),
    )


@njit(inline="always", **OPTIONS)
def _footprint(splats: Floats, n: int, left: int, top: int) -> tuple[Any, ...]:
    """Offsets from the splat to the tile's first block, and log2(alpha) as a quadratic of them."""
    half = np.float32(-0.5) * _LOG2_E
    return (
        load(_LANE_X, 0) + (left * _BLOCK_PX - splats[n, 0]),
        load(_LANE_Y, 0) + (top * _BLOCK_PX - splats[n, 1]),
        half * splats[n, 2],
        -_LOG2_E * splats[n, 3],
        half * splats[n, 4],
        _LOG2_E * np.log(splats[n, 5]),
    )


@njit(**OPTIONS)
def _blend_tile(
    splats: Floats, boxes: Indices, members: Indices, left: int, top: int, state: Floats
) -> None:
    channels = splats.shape[1] - GEOMETRY_COLUMNS
    clear, stop = channels * _BLOCKS, (channels + 1) * _BLOCKS
    state[:channels], state[channels], state[channels + 1] = 0, 1, len(members)
    for place in range(len(members)):
        n = members[place]
        x0, x1, y0, y1 = _blocks_in_tile(boxes, n, left, top)
        first_dx, first_dy, a, b, c, peak = _footprint(splats, n, left, top)
        for row in range(y0, y1):
            dy = first_dy + row * _BLOCK_PX
            linear, constant = dy * b, dy * dy * c + peak
            for column in range(x0, x1):
                block = row * _ACROSS + column
                dx = first_dx + column * _BLOCK_PX
                power = (dx * a + linear) * dx + constant
                stops = load(state, stop + block)
                live = (repeat(_MIN_LOG2_ALPHA) <= power) & (repeat(place) < stops)
                alpha = where(live, exp2(power), 0)
                before = load(state, clear + block)
                weight = where(alpha < MAX_ALPHA, alpha, MAX_ALPHA) * before
                spent = before - weight <= MIN_TRANSMITTANCE
                if any_of(spent):
                    store(state, stop + block, where(spent, place, stops))
                    weight = where(spent, 0, weight)
                store(state, clear + block, before - weight)
                for k in range(channels):
                    at = k * _BLOCKS + block
                    store(state, at, load(state, at) + weight * splats[n, GEOMETRY_COLUMNS + k])


@njit(parallel=True, **OPTIONS)
def blend(
    splats: Floats,  # [V, 7 + C], nearest first
    boxes: Indices,
    starts: Indices,
    members: Indices,
    shares: Indices,  # [threads, tiles each], padded with -1
    columns: int,
    state: Floats,  # out [tiles, C + 3, 1024]: colours, depth, transmittance, where pixels stopped
) -> None:
    """Blend front to back."""
    for thread in prange(len(shares)):
        for tile in shares[thread]:
            if tile >= 0:
                left, top = tile % columns * _ACROSS, tile // columns * _ACROSS
                listed = members[starts[tile] : starts[tile + 1]]
                _blend_tile(splats, boxes, listed, left, top, state[tile])


@njit(**OPTIONS)
def _blend_tile_backward(
    splats: Floats,
    boxes: Indices,
    members: Indices,
    left: int,
    top: int,
    state: Floats,
    d_state: Floats,
    d_members: Floats,
) -> None:
    channels = splats.shape[1] - GEOMETRY_COLUMNS
    stop = (channels + 1) * _BLOCKS
    clear = state[channels].copy()
    # What lies behind the current splat is worth this to the loss; it fades as alpha grows.
    behind = clear * d_state[channels]
    d_colors = np.zeros(channels * WIDTH, np.float32)
    for place in range(len(members) - 1, -1, -1):
        n = members[place]
        x0, x1, y0, y1 = _blocks_in_tile(boxes, n, left, top)
        first_dx, first_dy, a, b, c, peak = _footprint(splats, n, left, top)
        m0 = mx = my = mxx = mxy = myy = repeat(0)
        for row in range(y0, y1):
            dy = first_dy + row * _BLOCK_PX
            linear, constant = dy * b, dy * dy * c + peak
            for column in range(x0, x1):
                block = row * _ACROSS + column
                dx = first_dx + column * _BLOCK_PX
                power = (dx * a + linear) * dx + constant
                live = (repeat(_MIN_LOG2_ALPHA) <= power) & (
                    repeat(place) < load(state, stop + block)
                )
                alpha = where(live, exp2(power), 0)
                free = alpha < MAX_ALPHA
                alpha = where(free, alpha, MAX_ALPHA)
                gain = 1 / (1 - alpha)
                before = load(clear, block) * gain
                weight, worth = alpha * before, repeat(0)
                for k in range(channels):
                    d_pixel = load(d_state, k * _BLOCKS + block)
                    worth = worth + d_pixel * splats[n, GEOMETRY_COLUMNS + k]
                    store(d_colors, k, load(d_colors, k) + d_pixel * weight)
                rest = load(behind, block)
                store(clear, block, before)
                store(behind, block, rest + weight * worth)
                d_log = where(free, weight * worth - alpha * gain * rest, 0)
                d_log_x, d_log_y = d_log * dx, d_log * dy
                m0, mx, my = m0 + d_log, mx + d_log_x, my + d_log_y
                mxx, mxy, myy = mxx + d_log_x * dx, mxy + d_log_x * dy, myy + d_log_y * dy
        sum_x, sum_y = total(mx), total(my)
        d_members[place, 0] = splats[n, 2] * sum_x + splats[n, 3] * sum_y
        d_members[place, 1] = splats[n, 3] * sum_x + splats[n, 4] * sum_y
        d_members[place, 2] = np.float32(-0.5) * total(mxx)
        d_members[place, 3] = -total(mxy)
        d_members[place, 4] = np.float32(-0.5) * total(myy)
        d_members[place, 5] = total(m0) / splats[n, 5]
        for k in range(channels):
            d_members[place, GEOMETRY_COLUMNS + k] = total(load(d_colors, k))
            store(d_colors, k, repeat(0))


@njit(parallel=True, **OPTIONS)
def blend_backward(
    splats: Floats,
    boxes: Indices,
    starts: Indices,
    members: Indices,
    shares: Indices,
    columns: int,
    state: Floats,
    d_state: Floats,  # [tiles, C + 2, 1024]
    order: NDArray[np.int64],
    d_splats: Floats,  # out [N, 7 + C], zeroed
) -> None:
    """Walk each tile back to front."""
    # One row per tile and splat, summed afterwards: no atomics, and the same sum on every run.
    d_members = np.empty((len(members), splats.shape[1]), np.float32)
    for thread in prange(len(shares)):
        for tile in shares[thread]:
            if tile >= 0:
                left, top = tile % columns * _ACROSS, tile // columns * _ACROSS
                first, last = starts[tile], starts[tile + 1]
                listed, d_listed = members[first:last], d_members[first:last]
                _blend_tile_backward(
                    splats, boxes, listed, left, top, state[tile], d_state[tile], d_listed
                )
    for place in range(len(members)):
        i = order[members[place]]
        for k in range(splats.shape[1]):
            d_splats[i, k] += d_members[place, k]


def from_tiles(state: Floats, width: int, height: int) -> Floats:
    """[tiles, P, 1024] to [P, H, W]."""
    rows, columns = -(-height // TILE_PX), -(-width // TILE_PX)
    cut = state.reshape(rows, columns, -1, _ACROSS, _ACROSS, _BLOCK_PX, _BLOCK_PX)
    # A block's row of four floats moves as one 16-byte item, which NumPy copies far faster.
    planes = cut.view(np.complex128)[..., 0].transpose(2, 0, 3, 5, 1, 4).copy().view(np.float32)
    return planes.reshape(-1, rows * TILE_PX, columns * TILE_PX)[:, :height, :width]


def to_tiles(planes: Floats) -> Floats:
    """[P, H, W] to [tiles, P, 1024], with zeros past the picture's edge."""
    count, height, width = planes.shape
    rows, columns = -(-height // TILE_PX), -(-width // TILE_PX)
    padded = np.zeros((count, rows * TILE_PX, columns * TILE_PX), np.float32)
    padded[:, :height, :width] = planes
    cut = padded.view(np.complex128).reshape(count, rows, _ACROSS, _BLOCK_PX, columns, _ACROSS)
    tiles = cut.transpose(1, 4, 0, 2, 5, 3).copy().view(np.float32)
    return tiles.reshape(rows * columns, count, TILE_PX**2)
