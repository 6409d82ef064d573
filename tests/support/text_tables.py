"""Tables of generated reviews, whose target depends on their words."""

import numpy as np

POSITIVE = ["great", "excellent", "lovely", "Très bon", "отлично", "很好", "满意"]
NEGATIVE = ["awful", "broken", "useless", "mauvais", "ужасно", "太差", "失望"]
_SYLLABLES = ["ba", "ko", "mi", "ru", "te", "zo", "ly", "na", "ph", "we", "du", "sa"]


def create_words(n_words, rng, n_syllables=3):
    return ["".join(x) for x in rng.choice(_SYLLABLES, (n_words, n_syllables))]


def create_reviews(n_rows, seed=0):
    """Return columns that JSON can hold, and the target. Every 20th review is missing."""
    rng = np.random.default_rng(seed)
    sentiment, price = rng.choice([-1, 1], n_rows), rng.normal(size=n_rows).round(2)
    keywords = np.where(sentiment > 0, rng.choice(POSITIVE, n_rows), rng.choice(NEGATIVE, n_rows))
    reviews = [" ".join(rng.permutation([word, *create_words(4, rng)])) for word in keywords]
    reviews[::20] = [None] * len(reviews[::20])
    target = sentiment + 0.3 * price + 0.2 * rng.normal(size=n_rows)
    return {"review": reviews, "price": price.tolist()}, target
