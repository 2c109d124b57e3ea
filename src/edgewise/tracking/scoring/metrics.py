"""HOTA (Luiten et al. 2021), CLEAR (Bernardin and Stiefelhagen 2008) and Identity (Ristani et al. 2016).

Each metric first gives counts, which add up over sequences; `summarize` turns any sum of them into figures.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from edgewise.arrays import Indices, previous_with_same
from edgewise.tracking.pairs import EPSILON, match
from edgewise.tracking.scoring.rules import THRESHOLD, Comparison

type Counts = dict[str, Any]

ALPHAS = np.arange(0.05, 0.99, 0.05)


def _hota(comparison: Comparison) -> Counts:
    pairs, (objects, tracks, couples) = comparison.pairs, comparison.couples
    object_lengths, track_lengths = np.bincount(comparison.objects)[objects], np.bincount(comparison.tracks)[tracks]
    crowding = np.bincount(pairs.columns, pairs.ious)[pairs.columns] + np.bincount(pairs.rows, pairs.ious)[pairs.rows]
    together = np.bincount(couples, pairs.ious / (crowding - pairs.ious))
    alignment = together / (object_lengths + track_lengths - together)
    chosen = match(pairs, alignment[couples] * pairs.ious)
    ious, couples = pairs.ious[chosen], couples[chosen]

    # A match counts at every alpha up to its IoU.
    levels, width = np.searchsorted(ALPHAS - EPSILON, ious, "right"), len(ALPHAS) + 1
    hits = np.bincount(couples * width + levels, minlength=len(objects) * width).reshape(-1, width)
    hits = hits[:, :0:-1].cumsum(1)[:, ::-1].T
    return {
        "hits": hits.sum(1),
        "overlap": np.bincount(levels, ious, width)[:0:-1].cumsum()[::-1],
        "AssA": (hits * hits / (object_lengths + track_lengths - hits)).sum(1),
        "AssRe": (hits * hits / object_lengths).sum(1),
        "AssPr": (hits * hits / track_lengths).sum(1),
    }


def _clear(comparison: Comparison) -> tuple[Counts, Indices]:
    close = comparison.pairs.ious >= THRESHOLD - EPSILON
    pairs, couples = comparison.pairs.take(close), comparison.couples[2][close]
    # A frame without objects or without tracks does not interrupt a match.
    frames = pairs.left.frames[pairs.rows]
    moments = np.searchsorted(np.intersect1d(pairs.left.frames, pairs.right.frames), frames)
    before = previous_with_same(couples)
    chosen = match(pairs, pairs.ious, np.where(moments[before] == moments - 1, before, -1))

    rows, track_ids, moments = pairs.rows[chosen], comparison.track_ids[pairs.columns[chosen]], moments[chosen]
    last = previous_with_same(comparison.objects[rows])
    switched = (last >= 0) & (track_ids[last] != track_ids)
    lengths = np.bincount(comparison.objects)
    tracked = np.bincount(comparison.objects[rows], minlength=len(lengths)) / lengths
    counts = {
        "TP": len(rows),
        "IDSW": switched.sum(),
        "Frag": ((last >= 0) & (moments[last] < moments - 1)).sum(),
        "MT": (tracked > 0.8).sum(),
        "PT": ((tracked >= 0.2) & (tracked <= 0.8)).sum(),
        "ML": (tracked < 0.2).sum(),
        "matched_overlap": pairs.ious[chosen].sum(),
    }
    return counts, np.column_stack([frames[chosen], comparison.object_ids[rows], track_ids[last], track_ids])[switched]


def _identity(comparison: Comparison) -> Counts:
    objects, tracks, couples = comparison.couples
    if not len(couples):
        return {"IDTP": 0}
    shared = np.bincount(couples, comparison.pairs.ious >= THRESHOLD)
    # The solver matches every object, so each gets a spare track. Weights are raised by one: zero is no edge.
    spare = np.arange(objects.max() + 1)
    ends = np.r_[objects, spare].astype(np.int32), np.r_[tracks, tracks.max() + 1 + spare].astype(np.int32)
    weights = csr_array((np.r_[shared + 1, np.ones(len(spare))], ends))
    return {"IDTP": int(weights[min_weight_full_bipartite_matching(weights, maximize=True)].sum()) - len(spare)}


def count(comparison: Comparison) -> tuple[Counts, Indices]:
    """Return a sequence's counts, and its identity switches as rows of frame, object, old track and new track."""
    clear, switches = _clear(comparison)
    sizes = {"true_boxes": len(comparison.object_ids), "boxes": len(comparison.track_ids)}
    return sizes | _hota(comparison) | clear | _identity(comparison), switches


def summarize(sequences: list[Counts]) -> dict[str, float]:
    """Give rates in percent, and counts as whole numbers."""
    total = {name: sum(counts[name] for counts in sequences) for name in sequences[0]}
    true_boxes, boxes, hits, found, identified = (total[name] for name in ("true_boxes", "boxes", "hits", "TP", "IDTP"))

    def share(part: Any, whole: Any) -> Any:
        return part / np.maximum(whole, 1)

    detection, association = share(hits, true_boxes + boxes - hits), share(total["AssA"], hits)
    rates = {
        "HOTA": np.sqrt(detection * association),
        "DetA": detection,
        "AssA": association,
        "LocA": np.where(hits > 0, share(total["overlap"], hits), 1),
        "DetRe": share(hits, true_boxes),
        "DetPr": share(hits, boxes),
        "AssRe": share(total["AssRe"], hits),
        "AssPr": share(total["AssPr"], hits),
        "MOTA": share(2 * found - boxes - total["IDSW"], true_boxes) if true_boxes else 0,
        "MOTP": share(total["matched_overlap"], found),
        "IDF1": share(2 * identified, true_boxes + boxes),
        "IDR": share(identified, true_boxes),
        "IDP": share(identified, boxes),
    }
    counts = {"TP": found, "FP": boxes - found, "FN": true_boxes - found}
    counts |= {name: total[name] for name in ("IDSW", "Frag", "MT", "PT", "ML")}
    return {name: 100 * float(np.mean(rate)) for name, rate in rates.items()} | {
        name: int(value) for name, value in counts.items()
    }
