"""Seeded damage for the tests of parsers. `FUZZ_TIMES=100` makes each a hundred times as long."""

import os
import random

JUNK = [None, True, False, -1, 0, 0.5, 1e300, 10**30, "", "x", "\ud83d", [], [1], [{}], [[]], {}]


def dice(rounds):
    """A generator of random numbers for each round, seeded by the round's number."""
    return map(random.Random, range(rounds * int(os.environ.get("FUZZ_TIMES", "1"))))


def spoilt(value, rng):
    """A copy of a JSON value, in which some parts are junk and some are missing."""
    if rng.random() < 0.06:
        return rng.choice(JUNK)
    if isinstance(value, dict):
        return {key: spoilt(it, rng) for key, it in value.items() if rng.random() > 0.03}
    return [spoilt(it, rng) for it in value] if isinstance(value, list) else value


def garbled(data, rng):
    """These bytes, with a stretch of them lost, repeated or overwritten."""
    start = rng.randrange(len(data))
    end = start + rng.choice([1, 2, 10, 100])
    noise = rng.choice([b"", data[start:end] * 2, b"\0", b"\xff", b"\n", b'"', b"<", b"[" * 2000])
    return data[:start] + noise + data[end:]


def in_pieces(data, rng):
    size, start = rng.choice([1, 3, 40, 1000]), 0
    while start < len(data):
        yield data[start : (start := start + rng.randint(1, size))]
