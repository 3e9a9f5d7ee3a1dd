"""Records random blocks of each type with the values that Python's `gguf` package decodes from them.

    pip install gguf numpy
    python make_fixtures.py

Each `fixtures/TYPE.bin` holds the stored bytes of 1,024 values, then those values as little-endian f32.
"""

from pathlib import Path

import gguf
import numpy as np

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"]
VALUES = 1024


def record(kind: gguf.GGMLQuantizationType, rng: np.random.Generator) -> bytes:
    """Random blocks and their values. Blocks that decode to a NaN, whose bits vary by machine, are left out."""
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    count = VALUES // block_len
    blocks = rng.integers(0, 256, (4 * count, block_bytes), dtype=np.uint8)
    with np.errstate(all="ignore"):
        values = gguf.dequantize(blocks, kind)
    kept = ~np.isnan(values).any(axis=1)
    return bytes(blocks[kept][:count].tobytes() + values[kept][:count].astype("<f4").tobytes())


def main() -> None:
    folder = Path(__file__).parent / "fixtures"
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    for name in TYPES:
        (folder / f"{name}.bin").write_bytes(record(gguf.GGMLQuantizationType[name], rng))


if __name__ == "__main__":
    main()
