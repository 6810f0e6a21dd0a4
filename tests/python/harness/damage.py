"""Seeded damage to the bytes of a file."""

import random


def mutant(original: bytes, rng: random.Random) -> bytes:
    """`original` cut short, or with a few flipped bits or overwritten bytes."""
    if rng.random() < 0.1:
        return original[: rng.randrange(len(original))]
    damaged = bytearray(original)
    for _ in range(rng.choice([1, 1, 2, 4])):
        # Headers and directories are mostly at either end.
        reach = rng.choice([len(original), min(len(original), 300)])
        at = rng.choice([1, -1]) * rng.randrange(reach)
        damaged[at] = rng.choice([damaged[at] ^ 1 << rng.randrange(8)] * 3 + [0, 255])
    return bytes(damaged)
