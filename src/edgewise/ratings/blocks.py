"""Ratings in the order in which training visits them.

Users and items are renumbered at random and cut into stripes with equal numbers of ratings, and stripes into bands.
A block is the ratings of one band of users for one band of items, whose rows fit in the cache together. A stratum is
one diagonal of the grid of stripes. Its cells share no user and no item, so threads can take them in any way and leave
the same result. The grid depends on the data alone, so the number of threads changes nothing.
"""

from dataclasses import dataclass

import numpy as np

from edgewise.arrays import Indices, Records, ranges
from edgewise.kernels.compiler import inline, kernel
from edgewise.kernels.sgd import ENTRY
from edgewise.ratings.matrix import RatingMatrix, Scale

BAND_ROWS, LEAST_BLOCK = 1024, 512
LEAST_CELL, MOST_STRIPES = 40_000, 64
"""A cell must be worth waking a thread."""
HELD_SHARE, MOST_HELD = 0.1, 100_000
GRID = 4096.0
"""Values are rounded to this fraction of a unit, so that ratings on another scale give the very same bits."""


def new_seed(random: np.random.Generator) -> int:
    return int(random.integers(2**62))


@inline
def draw(state: np.uint64, size: int) -> tuple[np.uint64, int]:
    """Return the next state of a linear congruential generator, and a number below `size`."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, np.int64((state >> np.uint64(32)) * np.uint64(size) >> np.uint64(32))  # type: ignore[return-value]


@kernel
def _fill(
    out: Records,
    bounds: Indices,
    starts: Indices,
    cells: Records,
    users: tuple[Indices, Indices],
    items: tuple[Indices, Indices],
    scale: Scale,
    seed: int,
) -> None:
    """Sort the cells into blocks, shuffling each as it fills, and write where the blocks start and stop."""
    (order, edges), (item_rows, item_bands) = users, items
    state, filled, ends = np.uint64(seed), 0, np.empty(bounds.shape[1], np.int64)
    for band in range(len(bounds)):
        ends.fill(0)
        for row in range(edges[band], edges[band + 1]):
            for index in range(starts[order[row]], starts[order[row] + 1]):
                ends[item_bands[cells[index]["index"]]] += 1
        for block in range(len(ends)):
            bounds[band, block, 0], bounds[band, block, 1] = filled, filled + ends[block]
            ends[block], filled = filled, filled + ends[block]
        for row in range(edges[band], edges[band + 1]):
            for index in range(starts[order[row]], starts[order[row] + 1]):
                item = cells[index]["index"]
                block = item_bands[item]
                first, end = bounds[band, block, 0], ends[block]
                state, place = draw(state, end - first + 1)
                out[end], ends[block] = out[first + place], end + 1
                entry = out[first + place]
                entry.user, entry.item = row, item_rows[item]
                entry.value = np.rint((cells[index]["value"] - scale.offset) / scale.unit * GRID) / GRID


@kernel
def draw_negatives(entries: Records, spans: Indices, seed: int) -> None:
    """Give every second entry the item of a positive one of its block, which draws items by their popularity."""
    state = np.uint64(seed)
    for span in range(len(spans)):
        start, stop = spans[span, 0], spans[span, 1]
        for index in range(start + 1, stop, 2):
            state, pair = draw(state, (stop - start) // 2)
            entries[index].item = entries[start + 2 * pair].item


def _band_edges(counts: Indices, stripes: int, bands: int) -> Indices:
    shares = np.searchsorted(counts.cumsum(), counts.sum() * np.arange(1, stripes) / stripes)
    stripe_edges = np.concatenate([[0], shares, [len(counts)]])
    return np.interp(np.arange(stripes * bands + 1) / bands, np.arange(stripes + 1), stripe_edges).astype(np.int64)


@dataclass(frozen=True)
class Part:
    """Some of the ratings of every block."""

    spans: Indices
    """(strata, cells, blocks, 2) where each block starts and stops."""
    user_counts: Indices
    item_counts: Indices

    def __len__(self) -> int:
        return int(self.user_counts.sum())


@dataclass(frozen=True)
class Blocks:
    entries: Records
    user_order: Indices
    """The matrix's user for each row here."""
    item_order: Indices
    everything: Part
    training: Part
    """All but the end of each block, which is `held`."""
    held: Records
    implicit: bool
    """Whether each entry is 1, and is followed by one of -1 for the same user and an item drawn at random."""

    @classmethod
    def of(cls, matrix: RatingMatrix, scale: Scale, random: np.random.Generator, *, implicit: bool) -> Blocks:
        user_order, item_order = random.permutation(len(matrix.users)), random.permutation(len(matrix.items))
        counts = matrix.user_counts[user_order], matrix.item_counts[item_order]
        stripes = min(1 << int(np.log2(max(len(matrix) / LEAST_CELL, 1)) / 2), MOST_STRIPES)
        wanted = np.ceil([len(side) / BAND_ROWS / stripes for side in counts])
        excess = max(wanted.prod() * stripes**2 * LEAST_BLOCK / len(matrix), 1) ** 0.5
        user_bands, item_bands = np.ceil(wanted / excess).astype(np.int64)

        item_rows = np.argsort(item_order)
        bands = np.searchsorted(_band_edges(counts[1], stripes, item_bands), item_rows, "right") - 1
        entries, bounds = np.empty(len(matrix), ENTRY), np.empty((stripes * user_bands, stripes * item_bands, 2), int)
        users = user_order, _band_edges(counts[0], stripes, user_bands)
        _fill(entries, bounds, matrix.starts, matrix.cells, users, (item_rows, bands), scale, new_seed(random))

        stripe = np.arange(stripes)
        grid = bounds.reshape(stripes, user_bands, stripes, item_bands, 2).swapaxes(1, 2)
        spans = grid[stripe, (stripe[:, None] + stripe) % stripes].reshape(stripes, stripes, -1, 2)
        share = min(HELD_SHARE, MOST_HELD / len(matrix))
        held_counts = np.diff(np.floor(spans * share))[..., 0].astype(np.int64)
        if implicit:
            entries, spans, held_counts = entries.repeat(2), 2 * spans, 2 * held_counts
            counts = 2 * counts[0], 2 * counts[1]
            entries["value"][1::2] = -1
            draw_negatives(entries, spans.reshape(-1, 2), new_seed(random))

        cuts = spans[..., 1] - held_counts
        held = entries[ranges(cuts.ravel(), held_counts.ravel())]
        owners = held[::2].repeat(2) if implicit else held
        user_counts, item_counts = (
            total - np.bincount(owners[name], minlength=len(total))
            for name, total in zip(("user", "item"), counts, strict=True)
        )
        training = Part(np.stack([spans[..., 0], cuts], axis=-1), user_counts, item_counts)
        return cls(entries, user_order, item_order, Part(spans, *counts), training, held, implicit)
