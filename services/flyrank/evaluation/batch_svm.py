"""The paper's learner for its offline experiments: a standard linear SVM."""

import warnings

import numpy as np
from sklearn.svm import LinearSVC

from flyrank.core.arrays import Floats
from flyrank.evaluation.datasets import Labels

COST = 0.25


def train(points: Floats, labels: Labels, *, balanced: bool = False) -> Floats:
    """A row of weights for each column of labels."""
    if points.shape[1] <= len(points):
        return np.array([_one(points, column, balanced) for column in labels.T], np.float32)
    # The weights lie in the points' span, and liblinear takes 16 bytes for every number.
    squares, axes = np.linalg.eigh((points @ points.T).astype(float))
    axes, lengths = axes[:, squares > 1e-6], np.sqrt(squares[squares > 1e-6])
    inside = np.array([_one(axes * lengths, column, balanced) for column in labels.T])
    return np.asarray((inside / lengths @ axes.T).astype(np.float32) @ points)


def _one(points: Floats, labels: Labels, balanced: bool) -> Floats:
    weight = "balanced" if balanced else None
    svm = LinearSVC(C=COST, loss="hinge", dual=True, class_weight=weight, random_state=0, tol=0.01)
    with warnings.catch_warnings(action="ignore"):  # that it stopped at its limit of rounds
        return np.asarray(svm.fit(points[labels != 0], labels[labels != 0]).coef_[0])
