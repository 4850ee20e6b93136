"""Classify handwritten digits by a vote of their five nearest neighbours.

The data ships with scikit-learn: the UCI set "Optical Recognition of Handwritten Digits", created by E. Alpaydin.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import argred

images, labels = load_digits(return_X_y=True)
known, unknown = slice(0, None, 2), slice(1, None, 2)

distances, neighbours = argred.nearest(images[unknown], images[known], k=5, metric="euclidean", return_value=True)
votes = (labels[known][neighbours, None] == np.arange(10)).sum(1)

reference, _ = KNeighborsClassifier(5).fit(images[known], labels[known]).kneighbors(images[unknown])
assert abs(distances - reference).max() < 1e-9
right = argred.argmax(votes, 1) == labels[unknown]
print(f"{right.sum()} of {right.size} digits are right, at the distances that scikit-learn finds")
