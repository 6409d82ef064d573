"""Reproduce gradient boosting by fitting each tree to the residuals of the previous trees."""

import numpy as np

import boostwood as bw

rng = np.random.default_rng(42)
X = rng.uniform(-0.5, 0.5, (100, 1))
y = 3 * X[:, 0] ** 2 + rng.normal(0, 0.05, 100)

predictions = np.full(100, y.mean())
for iteration in (1, 2, 3):
    tree = bw.DecisionTreeRegressor(max_depth=2).fit(X, y - predictions)
    predictions += tree.predict(X)
    rmse = np.sqrt(np.mean((y - predictions) ** 2))
    print(f"After tree {iteration}, the RMSE is {rmse:.4f}")

model = bw.GradientBoostingRegressor(n_estimators=3, max_depth=2, learning_rate=1.0).fit(X, y)
np.testing.assert_allclose(model.predict(X), predictions, atol=1e-9)
print("GradientBoostingRegressor gives the same predictions.")

axes = bw.plot.boosting_stages(model, X, y)
axes[0, 0].figure.savefig("boosting-stages.png", dpi=90)
