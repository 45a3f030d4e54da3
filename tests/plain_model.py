"""The plain twin of `what_if`'s model, and logs whose truth is known."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd

import ctrlab
from ctrlab.analysis.linear import BIAS_RATE, RATE


def bin_of(value):
    if math.isnan(value):
        return "missing"
    if math.isinf(value):
        return value
    fraction, exponent = math.frexp(value)
    return exponent, int(4 * fraction)


def features_of(dense, sparse, lists=()):
    """For each row, its features with their values. `lists` has each column's lists of ids."""
    rows = []
    for numbers, ids, *its_lists in zip(dense.tolist(), sparse.tolist(), *lists, strict=True):
        features = [(feature, 1) for feature in ["bias", *enumerate([*map(bin_of, numbers), *ids])]]
        for column, items in enumerate(its_lists):
            features += [(("list", column, item), max(len(items), 1) ** -0.5) for item in items or [0]]
        rows.append(features)
    return rows


def train(rows, labels, row_weights):
    weights = defaultdict(float)
    squares = defaultdict(float)
    for features, label, row_weight in zip(rows, labels.tolist(), row_weights.tolist(), strict=True):
        error = row_weight * (1 / (1 + math.exp(-logit(weights, features))) - label)
        for feature, value in features:
            gradient = error * value
            squares[feature] += gradient**2
            weights[feature] -= (BIAS_RATE if feature == "bias" else RATE) * gradient / math.sqrt(1 + squares[feature])
    return weights


def logit(weights, features):
    return sum(weights[feature] * value for feature, value in features)


def logits(weights, rows):
    return np.array([logit(weights, features) for features in rows])


def click_log(rows, seed=0, base=-1.0):
    """`site` and `price` matter much, `user` a little, and `noise` not at all. Seeds are samples of one world."""
    world = np.random.default_rng(0)
    site_effects = world.normal(0, 1, 12)
    user_effects = world.normal(0, 0.5, 400)
    random = np.random.default_rng([1, seed])
    site = random.integers(0, 12, rows)
    user = random.zipf(1.3, rows) % 400
    price = random.lognormal(1, 1, rows).round(2)
    logit = base + site_effects[site] + user_effects[user] - 0.5 * (np.log(price + 0.01) - 1)
    return pd.DataFrame(
        {
            "label": (random.random(rows) < 1 / (1 + np.exp(-logit))).astype(int),
            "price": np.where(random.random(rows) < 0.1, np.nan, price),
            "site": [f"s{number}" if number else None for number in site],
            "user": [f"u{number}" for number in user],
            "noise": [f"n{number}" for number in random.integers(0, 300, rows)],
        }
    )


def roles_of(frame):
    roles = {"label": "label"} if "label" in frame else {}
    roles["dense"] = [name for name in frame if name == "price"]
    roles["sparse"] = [name for name in frame if name not in ("label", "price")]
    return roles


def prepared(frame, folder, **settings):
    frame.to_csv(folder / "log.csv", index=False)
    return ctrlab.prepare(folder / "log.csv", folder / "store", quiet=True, sync=False, **roles_of(frame), **settings)
