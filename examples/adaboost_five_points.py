"""Reproduce AdaBoost on five points: each iteration upweights the misclassified rows."""

import numpy as np

import boostwood as bw

X = np.array([[1, 2.1], [2, 1.1], [1.3, 1], [1, 1], [2, 1]])
y = np.array([1, 1, -1, -1, 1])

row_weights, raw_scores, estimator_weights = np.full(5, 1 / 5), np.zeros(5), []
for iteration in (1, 2, 3):
    predictions = bw.DecisionTreeClassifier(max_depth=1).fit(X, y, row_weights).predict(X)
    error = row_weights[predictions != y].sum()
    estimator_weight = np.log((1 - error) / error)
    print(
        f"Iteration {iteration}: row weights {row_weights.round(3)}, error {error:.3f}, "
        f"estimator weight {estimator_weight:.4f}"
    )
    raw_scores += estimator_weight * predictions
    estimator_weights.append(estimator_weight)
    row_weights *= np.exp(estimator_weight * (predictions != y))
    row_weights /= row_weights.sum()
print(f"The weighted vote classifies {np.sum(np.sign(raw_scores) == y)} of 5 rows correctly.")

model = bw.AdaBoostClassifier(n_estimators=3, random_state=0).fit(X, y)
np.testing.assert_allclose(model.estimator_weights_, estimator_weights)
print("AdaBoostClassifier computes the same estimator weights.")

axes = bw.plot.adaboost_rounds(model, X, y)
axes[0, 0].figure.savefig("adaboost-rounds.png", dpi=90)
