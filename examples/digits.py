"""Classify handwritten digits by their nearest neighbour.

The data ships with scikit-learn: the UCI set "Optical Recognition of Handwritten Digits", created by E. Alpaydin.
"""

from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import argred

images, labels = load_digits(return_X_y=True)
known, unknown = slice(0, None, 2), slice(1, None, 2)

examples = argred.preshuffle(images[known])  # once, for any number of searches
distances, neighbours = argred.nearest(images[unknown], examples, metric="euclidean", return_value=True)

reference, _ = KNeighborsClassifier(1).fit(images[known], labels[known]).kneighbors(images[unknown])
assert abs(distances - reference[:, 0]).max() < 1e-9
right = labels[known][neighbours] == labels[unknown]
print(f"{right.sum()} of {right.size} digits are right, at the distances that scikit-learn finds")
