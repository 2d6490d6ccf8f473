"""Holds the clustering methods. With each, a new point joins the cluster of the nearest stored point."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.metrics import pairwise_distances_argmin_min, silhouette_score
from sklearn.neighbors import NearestNeighbors

from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.stages.heads.learners.job import Job
from edge_ml.stages.heads.learners.neighbours import condensed, squared_distances
from edge_ml.stages.options import MAX_CLUSTERS

MAX_ROWS = 5000
"""Methods that compare all pairs of rows see a sample of this many."""
POINTS_FOR_EACH_CLUSTER = 16
MAX_CORE_POINTS = 256


@dataclass(frozen=True)
class Clusters:
    points_: Floats
    owners_: Ints
    radius_: float | None = None

    def predict(self, X: Floats) -> Ints:
        nearest, distance = pairwise_distances_argmin_min(X, self.points_)
        noise = distance > (self.radius_ or np.inf)
        return np.asarray(np.where(noise, self.owners_[-1] + 1, self.owners_[nearest]))


def check_count(count: int, X: Floats) -> int:
    if not 1 <= count <= (most := min(MAX_CLUSTERS, len(np.unique(X, axis=0)))):
        raise InputError(
            f"That makes {count:,} clusters, and these examples allow 1 to {most}. Change --clusters or --distance."
        )
    return count


def best_count(X: Floats, group: Any) -> int:
    """Returns the number of clusters, from 2 to 10, that has the best silhouette."""
    counts = range(2, min(11, len(np.unique(X, axis=0)) + 1, len(X)))
    return max(counts, key=lambda count: silhouette_score(X, group(count)), default=1)


def kmeans(job: Job, clusters: int | None = None) -> Clusters:
    def means(X: Floats, count: int) -> Any:
        return KMeans(check_count(count, X), n_init=4, random_state=job.seed).fit(X)

    sample = job.subset(2000).X
    centres = means(job.X, clusters or best_count(sample, lambda count: means(sample, count).labels_)).cluster_centers_
    return Clusters(centres, np.arange(len(centres)))


def top_down(X: Floats, count: int | None, distance: float | None, seed: int) -> Ints:
    """Runs bisecting k-means, which splits the most spread cluster or, given a distance, the widest one."""

    def size(rows: Floats) -> float:
        return float(pdist(rows).max(initial=0) if distance else rows.var(axis=0).sum() * len(rows))

    groups = np.zeros(len(X), np.int64)
    sizes = [size(X)]
    while len(sizes) < (count or MAX_CLUSTERS + 1) and max(sizes) > (distance or 0):
        widest = int(np.argmax(sizes))
        members = np.flatnonzero(groups == widest)
        groups[members[KMeans(2, n_init=4, random_state=seed).fit_predict(X[members]) == 1]] = len(sizes)
        sizes[widest] = size(X[groups == widest])
        sizes.append(size(X[groups == len(sizes)]))
    return groups


def hierarchical(
    job: Job, clusters: int | None = None, distance: float | None = None, direction: str = "bottom-up"
) -> Clusters:
    """Clusters hierarchically. With `distance`, no two examples of a cluster are farther apart than that."""
    if clusters and distance:
        raise InputError("Give --clusters or --distance, not both.")

    def group(X: Floats, count: int | None) -> NDArray[Any]:
        if direction == "top-down":
            return top_down(X, count, distance, job.seed)
        linkage = "complete" if distance else "ward"
        return np.asarray(AgglomerativeClustering(count, linkage=linkage, distance_threshold=distance).fit_predict(X))

    X = job.subset(MAX_ROWS).X
    if distance:
        groups = group(X, None)
    else:
        sample = job.subset(1000).X
        groups = group(X, check_count(clusters or best_count(sample, lambda count: group(sample, count)), X))
    count = check_count(groups.max() + 1, X)
    each = [condensed(X[groups == at], POINTS_FOR_EACH_CLUSTER, job.seed)[0] for at in range(count)]
    return Clusters(np.concatenate(each), np.repeat(np.arange(count), list(map(len, each))))


def dbscan(job: Job, distance: float | None = None, neighbors: int = 5) -> Clusters:
    """Runs DBSCAN and keeps its core points.

    If there are too many, it keeps those that cover the rest best, and widens the radius so that as many examples are
    noise as before.
    """
    X = job.subset(MAX_ROWS).X
    if distance is None:  # beyond the bulk of the examples' distances to their neighbours
        quartiles = np.quantile(
            NearestNeighbors(n_neighbors=min(neighbors, len(X))).fit(X).kneighbors(X)[0][:, -1], [0.25, 0.75]
        )
        distance = float(quartiles[1] + 3 * np.ptp(quartiles)) or 1e-3
    found = DBSCAN(distance, min_samples=neighbors).fit(X)
    if not len(cores := found.core_sample_indices_):
        raise InputError(f"No example has {neighbors} neighbours within {distance:g}. Raise --distance.")
    check_count(found.labels_.max() + 1, X)
    if len(cores) > MAX_CORE_POINTS:
        kept = cores[np.unique(found.labels_[cores], return_index=True)[1]].tolist()
        uncovered = squared_distances(X[cores], X[kept]).min(axis=1)
        while len(kept) < MAX_CORE_POINTS:
            kept.append(cores[uncovered.argmax()])
            uncovered = np.minimum(uncovered, squared_distances(X[cores], X[kept[-1:]])[:, 0])
        cores = np.array(kept)
        reached = np.sort(pairwise_distances_argmin_min(X, X[cores])[1])[(found.labels_ >= 0).sum() - 1]
        distance = max(distance, 1.001 * float(reached))
    cores = cores[np.argsort(found.labels_[cores], kind="stable")]
    return Clusters(X[cores], found.labels_[cores], distance)


def som(job: Job, grid: str = "3x3") -> Clusters:
    """Trains a self-organising map by the batch rule, from the first two principal axes. Cells count row by row."""
    sides = [int(side) for side in re.findall(r"\d+", str(grid))]
    if len(sides) != 2 or not 1 < sides[0] * sides[1] <= MAX_CLUSTERS:
        raise InputError(f"--grid is written ROWSxCOLUMNS, with 2 to {MAX_CLUSTERS} cells, not {grid}.")
    X = job.X
    cells = np.indices(sides).reshape(2, -1).T.astype(np.float64)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(X.T, bias=True)))
    plane = np.resize((axes * np.sqrt(variances.clip(0))).T[::-1], (2, X.shape[1]))
    if sides[0] < sides[1]:  # the longer side lies along the first axis
        plane = plane[::-1]
    points = X.mean(axis=0) + 3 * (cells - cells.mean(axis=0)) / np.array(sides) @ plane
    for width in np.geomspace(max(sides) / 2, 0.3, 30):  # the neighbourhood, in cells, shrinks with each round
        pull = np.exp(-squared_distances(cells, cells) / (2 * width**2)) + 1e-30
        winners = pairwise_distances_argmin_min(X, points)[0]
        sums = np.zeros_like(points)
        np.add.at(sums, winners, X)
        points = pull @ sums / (pull @ np.bincount(winners, minlength=len(points)))[:, None]
    return Clusters(points, np.arange(len(points)))
