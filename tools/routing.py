#!/usr/bin/env python3
"""Print a generated routing trace, for `cargo xtask replay`.

    routing.py [--layers 19] [--blocks 24] [--carry 0.8] [--seed 1] > trace.jsonl

One JSON object per step: `block`, `step`, and `experts` [MoE layer][row][8]. A row ranks experts by
their lasting popularity, the block's topic and its own token, which changes when it is unmasked.
CARRY is how much of the topic the next block keeps. The sizes are set so that a step reaches about
65 of 256 experts per layer, and its counts have a cosine of 0.95 with those of five steps later.
The drift between blocks is an assumption, so try 0.3 and 0.95 too. Needs numpy.
"""

import argparse
import json
from collections.abc import Iterator

import numpy as np

EXPERTS, TOP_K, ROWS, STEPS_PER_BLOCK = 256, 8, 32, 12
POPULARITY, TOPIC, TOKEN, JITTER = 0.6, 0.8, 0.8, 0.1


def steps(layers: int, blocks: int, carry: float, seed: int) -> Iterator[dict[str, object]]:
    rng = np.random.default_rng(seed)
    popularity, topic = rng.standard_normal((2, layers, 1, EXPERTS))
    for block in range(blocks):
        topic = carry * topic + (1 - carry**2) ** 0.5 * rng.standard_normal(topic.shape)
        as_mask, as_token = rng.standard_normal((2, layers, ROWS, EXPERTS))
        unmasked_at = rng.integers(STEPS_PER_BLOCK, size=(ROWS, 1))
        for step in range(STEPS_PER_BLOCK):
            token = np.where(step > unmasked_at, as_token, as_mask)
            rank = POPULARITY * popularity + TOPIC * topic + TOKEN * token + JITTER * rng.standard_normal(token.shape)
            yield {"block": block, "step": step, "experts": np.argsort(-rank)[..., :TOP_K].tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, default=19)
    parser.add_argument("--blocks", type=int, default=24)
    parser.add_argument("--carry", type=float, default=0.8)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if not 0 <= args.carry <= 1 or min(args.layers, args.blocks) < 1 or args.seed < 0:
        parser.error("--carry must be from 0 to 1, --layers and --blocks at least 1, and --seed at least 0")
    for step in steps(args.layers, args.blocks, args.carry, args.seed):
        print(json.dumps(step, separators=(",", ":")))


if __name__ == "__main__":
    main()
