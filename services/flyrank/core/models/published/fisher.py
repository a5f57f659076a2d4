"""The improved Fisher vector (Perronnin, Sánchez and Mensink), as the paper's `FK IN 512 (x,y)`."""

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from flyrank.core.arrays import Bytes, Floats
from flyrank.core.models.cpu_tower import CpuTower
from flyrank.core.models.published import pca
from flyrank.core.models.published.names import LOCAL_DIMENSION
from flyrank.core.models.spec import ModelSpec
from flyrank.core.models.towers import Tower, bulk_batch
from flyrank.core.runtime.capacity import cores
from flyrank.core.runtime.extras import needs_extra

with needs_extra("paper", "A Fisher vector"):
    import cv2
    from sklearn.mixture import GaussianMixture

_STEP, _SCALES, _BIN = 3, 7, 4  # the first and the last in pixels
_POINTS_A_GAUSSIAN = 200
_LEAST_POSTERIOR = 1e-4
_CHUNK = 512  # descriptors, whose posteriors stay in the cache


def pictures_wanted(_: ModelSpec) -> tuple[int, int]:
    """The fewest and the most."""
    return 10, 200


def fit(spec: ModelSpec, pictures: Sequence[Bytes], _device: str) -> dict[str, Floats]:
    gaussians = spec.dimension // (2 * LOCAL_DIMENSION)
    share = -(-max(_POINTS_A_GAUSSIAN * gaussians, 5000) // len(pictures))

    def some(picture: Bytes) -> Floats:
        return np.random.default_rng(0).permutation(dense_root_sift(picture))[:share].copy()

    with ThreadPoolExecutor(cores()) as threads:
        found = np.vstack([*threads.map(some, pictures)])
    fitted = pca.components(found[:, :-2], LOCAL_DIMENSION - 2)
    mixture = GaussianMixture(
        gaussians, covariance_type="diag", reg_covar=1e-4, max_iter=20, random_state=0
    ).set_params(init_params="random_from_data" if gaussians > len(found) // 20 else "kmeans")
    with warnings.catch_warnings(action="ignore"):  # that twenty rounds do not converge
        mixture.fit(_local(found, fitted))
    parts = mixture.weights_, mixture.means_, mixture.covariances_
    named = zip(("priors", "centres", "variances"), parts, strict=True)
    return fitted | {name: part.astype(np.float32) for name, part in named}


def tower(_base: None, fitted: Mapping[str, Floats], *_: object) -> Tower:
    cv2.setNumThreads(1)
    threadpool_limits(1)  # each core has a picture of its own

    def embed(picture: Bytes) -> Floats:
        blocks = gradients(_local(dense_root_sift(picture), fitted), fitted)
        # Intra-normalisation. A Gaussian that no descriptor chose stays at zero.
        return np.ravel(blocks / np.linalg.norm(blocks, axis=1, keepdims=True).clip(1e-20))

    return CpuTower(embed, bulk_batch("cpu"))


def dense_root_sift(picture: Bytes) -> Floats:
    """A row for each descriptor, which ends with its x and y from -0.5 to 0.5."""
    grey, sift, found = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.SIFT.create(1, 1), []
    for scale in 2 ** (-np.arange(_SCALES) / 2):
        size = round(grey.shape[1] * scale), round(grey.shape[0] * scale)
        points, places = _grid(*size)
        counts = sift.compute(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), points)[1]
        found.append(np.c_[np.sqrt(counts / counts.sum(axis=1, keepdims=True).clip(1)), places])
    return np.vstack(found)


def gradients(points: Floats, mixture: Mapping[str, Floats]) -> Floats:
    """Of the mean log-likelihood: for each Gaussian, by its centre and then by its deviation."""
    priors, centres, variances = (mixture[name] for name in ("priors", "centres", "variances"))
    constant = np.log(priors) - (np.log(variances) + centres**2 / variances).sum(axis=1) / 2
    factors = np.c_[constant, centres / variances, -0.5 / variances]
    sums = np.zeros_like(factors)
    for start in range(0, len(points), _CHUNK):
        chunk = points[start : start + _CHUNK]
        powers = np.c_[np.ones(len(chunk), np.float32), chunk, chunk**2]
        posteriors = powers @ factors.T
        posteriors -= posteriors.max(axis=1, keepdims=True)
        np.exp(posteriors.clip(-30, out=posteriors), out=posteriors)  # denormals are slow
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        posteriors *= posteriors >= _LEAST_POSTERIOR
        sums += posteriors.T @ powers
    mass, first, second = np.split(sums / len(points), [1, 1 + points.shape[1]], axis=1)
    by_centre = (first - centres * mass) / np.sqrt(variances)
    by_deviation = ((second - 2 * centres * first + centres**2 * mass) / variances - mass) / 2**0.5
    return np.asarray(np.c_[by_centre, by_deviation] / np.sqrt(priors)[:, None])


def _local(found: Floats, fitted: Mapping[str, Floats]) -> Floats:
    return np.asarray(np.c_[(found[:, :-2] - fitted["mean"]) @ fitted["axes"].T, found[:, -2:]])


@lru_cache(4 * _SCALES)
def _grid(width: int, height: int) -> tuple[Any, Floats]:
    across, down = (range(2 * _BIN, side - 2 * _BIN + 1, _STEP) for side in (width, height))
    places = [(x, y) for y in down for x in across]
    points = [cv2.KeyPoint(x, y, _BIN / 1.5, 0) for x, y in places]  # OpenCV's bin is 1.5 sizes
    return points, (np.array(places) / (width, height) - 0.5).astype(np.float32)
