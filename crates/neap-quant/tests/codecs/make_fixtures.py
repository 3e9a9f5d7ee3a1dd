"""Records what the codecs are tested against.

    pip install gguf numpy
    python make_fixtures.py path/to/libggml-base.so

- `TYPE.bin`: random blocks for 1,024 values, then the little-endian f32 that Python's `gguf` decodes from them.
- `weights.bin`: f16 values with heavy tails and uneven scales, as trained weights have.
- `llama_cpp_errors.txt`: the sum of squared errors that llama.cpp's quantiser leaves on them, for each type.
"""

import ctypes
import sys
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"]
VALUES = 1024
ROWS, COLS = 64, 256


def record(kind: gguf.GGMLQuantizationType, rng: np.random.Generator) -> bytes:
    """Random blocks and their values. Blocks that decode to a NaN, whose bits vary by machine, are left out."""
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    count = VALUES // block_len
    blocks = rng.integers(0, 256, (4 * count, block_bytes), dtype=np.uint8)
    with np.errstate(all="ignore"):
        values = gguf.dequantize(blocks, kind)
    kept = ~np.isnan(values).any(axis=1)
    return bytes(blocks[kept][:count].tobytes() + values[kept][:count].astype("<f4").tobytes())


def llama_cpp_error(library: str, kind: gguf.GGMLQuantizationType, weights: NDArray[np.float32]) -> float:
    quantize = ctypes.CDLL(library).ggml_quantize_chunk
    quantize.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    stored = np.zeros(gguf.quant_shape_to_byte_shape(weights.shape, kind), np.uint8)
    quantize(kind, weights.ctypes.data, stored.ctypes.data, 0, ROWS, COLS, None)
    return float(np.square(gguf.dequantize(stored, kind) - weights, dtype=np.float64).sum())


def main() -> None:
    folder = Path(__file__).parent / "fixtures"
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    for name in TYPES:
        (folder / f"{name}.bin").write_bytes(record(gguf.GGMLQuantizationType[name], rng))
    weights = (rng.standard_t(6, (ROWS, COLS)) * rng.lognormal(-4, 0.3, (ROWS, 1))).astype("<f2")
    (folder / "weights.bin").write_bytes(weights.tobytes())
    with (folder / "llama_cpp_errors.txt").open("w") as errors:
        for name in TYPES:
            error = llama_cpp_error(sys.argv[1], gguf.GGMLQuantizationType[name], weights.astype(np.float32))
            print(name, f"{error:.6e}", file=errors)


if __name__ == "__main__":
    main()
