"""Predict prices with intervals from a data frame with text, dates and missing values.

The data are synthetic: `generate_houses` defines what the prices depend on.
"""

import numpy as np
import polars as pl

import boostwood as bw


def generate_houses(n_rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    prices_per_m2 = {"Old Town": 4200, "Harbour": 3600, "Hillside": 2900, "Airport": 2100}
    district = rng.choice(list(prices_per_m2), n_rows)
    area = rng.lognormal(4.6, 0.35, n_rows).round()
    built = rng.integers(1920, 2020, n_rows)
    days = rng.integers(0, 1800, n_rows)
    price = (
        area
        * [prices_per_m2[name] for name in district]
        * (1 + 0.003 * (built - 1970) + days / 9000)
    )
    return pl.DataFrame(
        {
            "district": district,
            "area": area,
            "built": np.where(rng.random(n_rows) < 0.1, np.nan, built),
            "sold": np.datetime64("2020-01-01") + days,
            "price": (price * rng.lognormal(0, 0.08, n_rows)).round(-3),
        }
    )


houses = generate_houses(2000)
train_set, test_set = houses[:1500], houses[1500:]
model = bw.BoostRegressor(intervals=True).fit(train_set.drop("price"), train_set["price"])

low, high = model.predict_interval(test_set, coverage=0.9).round(-3).T
test_set = test_set.with_columns(predicted=model.predict(test_set).round(-3), low=low, high=high)
for house in test_set.head(5).iter_rows(named=True):
    print(
        "{area:4.0f} m2 in {district:8}  sold for {price:7,.0f}  predicted {predicted:7,.0f} "
        "({low:,.0f} to {high:,.0f})".format(**house)
    )
coverage = test_set["price"].is_between(test_set["low"], test_set["high"]).mean()
print(f"The 90% intervals cover {coverage:.0%} of the test prices.")

bw.plot.waterfall(model, test_set, row=0).figure.savefig("house-price.png")
