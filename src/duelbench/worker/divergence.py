"""The KL divergence of a setup's next tokens from the reference's, without keeping all scores.

The reference's scores would take megabytes for each row. So it leaves a *sketch* of each step: its
likeliest tokens with their probabilities, and a few tokens drawn from the rest. The divergence is
exact for the likeliest and for the share that the rest have together. Only how that share is spread
among them is estimated, without bias, from the drawn ones.
"""

import base64
import zlib

import numpy as np

from duelbench.core.inputs import Array

_LIKELIEST = 48
_DRAWN = 16
#: What a step's sketch holds for each of its tokens.
_ENTRY = np.dtype([("token", "<i4"), ("weight", "<f4"), ("log_probability", "<f4")])
#: Takes the place of minus infinity, so that a token which a setup rules out counts as very wrong.
_LOWEST_LOG_PROBABILITY = -1e4


def log_probabilities(logits: Array) -> Array:
    """Turn logits into the logarithms of probabilities, along the last axis."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    totals = np.exp(shifted).sum(axis=-1, keepdims=True, dtype=np.float64)
    logarithms = shifted - np.log(totals).astype(np.float32)
    return np.asarray(np.maximum(logarithms, _LOWEST_LOG_PROBABILITY))


def sketch_of(logits: Array) -> str:
    """Return the sketch of one row's logits, which are by step and token, as text."""
    # Seeded by the row's own text, so that no two rows share their luck, and a re-run has the same.
    chance = np.random.default_rng(zlib.crc32(logits.argmax(axis=-1).tobytes()))
    steps = [_sketch_of_step(log_probabilities(step), chance) for step in logits]
    return base64.b64encode(np.stack(steps).tobytes()).decode()


def _sketch_of_step(log_probability: Array, chance: np.random.Generator) -> Array:
    probability = np.exp(log_probability, dtype=np.float64)
    count = min(_LIKELIEST, len(probability))
    likeliest = np.argpartition(log_probability, -count)[-count:]
    weights_of_likeliest = probability[likeliest]

    # One token is drawn from each of some equal parts of the remaining probability.
    probability[likeliest] = 0
    cumulated = probability.cumsum()
    part = cumulated[-1] / _DRAWN
    drawn = cumulated.searchsorted((np.arange(_DRAWN) + chance.random(_DRAWN)) * part)

    sketch = np.empty(count + _DRAWN, _ENTRY)
    sketch["token"] = np.concatenate([likeliest, drawn])
    sketch["weight"] = np.concatenate([weights_of_likeliest, np.full(_DRAWN, part)])
    sketch["log_probability"] = log_probability[sketch["token"]]
    return sketch


def divergence_from(sketch: str, logits: Array) -> float:
    """Return the KL divergence of one row's logits from a sketch, in nats over all its steps."""
    steps = np.frombuffer(base64.b64decode(sketch), _ENTRY).reshape(len(logits), -1)
    return sum(
        _divergence_of_step(entries, log_probabilities(step).astype(np.float64))
        for entries, step in zip(steps, logits, strict=True)
    )


def _divergence_of_step(entries: Array, log_probability: Array) -> float:
    likeliest, drawn = entries[:-_DRAWN], entries[-_DRAWN:]
    gaps = likeliest["log_probability"] - log_probability[likeliest["token"]]
    nats = float(likeliest["weight"] @ gaps)
    share_of_the_rest = float(drawn["weight"].sum())
    if not share_of_the_rest:
        return nats

    own_rest = np.delete(log_probability, likeliest["token"])
    log_of_own_share = own_rest.max() + np.log(np.exp(own_rest - own_rest.max()).sum())
    gap_of_the_rest = np.log(share_of_the_rest) - log_of_own_share
    # With r as a token's odds within the rest over the reference's, r - 1 has a mean of 0. Adding
    # it to -log(r) takes out most of the noise of the draw.
    log_ratios = log_probability[drawn["token"]] - drawn["log_probability"] + gap_of_the_rest
    within_the_rest = np.mean(np.expm1(log_ratios) - log_ratios)
    return nats + share_of_the_rest * float(gap_of_the_rest + within_the_rest)
