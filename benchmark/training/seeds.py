"""Independent random streams from one seed. The CPU's generator keeps only 32 bits of a value."""

import numpy as np

INITIAL_WEIGHTS, STEP, MINING = 0, 1, 2


def stream(seed: int, *purpose: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=purpose).generate_state(1)[0])
