import random

import numpy as np
import pyarrow as pa

from ctrlab.logs.byte_order import in_byte_order


def test_the_order_is_pythons():
    for seed in range(300):
        rng = random.Random(seed)
        alphabet = rng.choice(["a", "a\0", "-0123456789", "zé点\0", [chr(code) for code in range(300)]])
        prefixes = rng.choice([[""], ["user_"], ["", "x" * 20], ["https://a.example/", "https://b.example/"]])
        longest = rng.choice([1, 8, 12, 40])
        drawn = [rng.choice(prefixes) + "".join(rng.choices(alphabet, k=rng.randint(0, longest))) for _ in range(60)]
        tokens = list(dict.fromkeys(drawn))
        positions = rng.sample(range(len(tokens)), rng.randint(0, len(tokens)))
        found = in_byte_order(pa.array(tokens, pa.large_string()), np.array(positions, np.int64))
        assert found.tolist() == sorted(positions, key=lambda position: tokens[position].encode()), seed
