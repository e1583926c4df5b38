"""Arrays as the viewer keeps them: rounded to a step, and otherwise whole. viewer-layers.js reads them."""

import base64
import hashlib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

HU_STEP, VIEW_STEP, SPREAD_STEP = 1.0, 1e-3, 1e-4
CHUNK_VALUES = 2**22  # bounds the memory of packing and unpacking
LARGEST_CODE = 2**28  # so that differences of differences fit 32 bits


@dataclass(frozen=True, eq=False)
class Layer:
    """Whole multiples of `step`, less those of `base`. `peak` is the largest, and `key` a hash of all that."""

    key: str
    size: int
    step: float
    peak: int
    chunks: list[np.ndarray]
    base: "Layer | None"

    def with_bases(self) -> Iterator["Layer"]:
        if self.base:
            yield from self.base.with_bases()
        yield self

    def record(self) -> dict[str, Any]:
        """For JSON."""
        chunks = [base64.b64encode(chunk.data).decode() for chunk in self.chunks]
        base = self.base and self.base.key
        return {"size": self.size, "step": self.step, "peak": self.peak, "base": base, "chunks": chunks}


def packed(values: Tensor, step: float = 1, like: tuple[Tensor, Layer] | None = None) -> Layer:
    """`like` is a packed array that is mostly the same, so that only the difference from it takes room."""
    flat, base = values.reshape(-1), like[1] if like else None
    flat_base = like[0].reshape(-1) if like else None
    chunks, peak = [], 0
    for start in range(0, len(flat), CHUNK_VALUES):
        codes = _codes(flat[start : start + CHUNK_VALUES], step)
        peak = max(peak, int(np.abs(codes).max()))
        if flat_base is not None:
            codes -= _codes(flat_base[start : start + CHUNK_VALUES], step)
        chunks.append(_deflated(codes))
    digest = hashlib.sha256(repr((len(flat), step, base and base.key)).encode())
    for chunk in chunks:
        digest.update(chunk.data)
    return Layer(digest.hexdigest()[:20], len(flat), step, peak, chunks, base)


def unpacked(key: str, record_of: Callable[[str], dict[str, Any]]) -> np.ndarray:
    """A layer's values, flat."""
    record, parts = record_of(key), []
    for number, chunk in enumerate(record["chunks"]):
        count = min(CHUNK_VALUES, record["size"] - number * CHUNK_VALUES)
        planes = np.frombuffer(zlib.decompress(base64.b64decode(chunk)), np.uint8).reshape(-1, count)
        folded = 256 ** np.arange(len(planes)) @ planes
        parts.append((record["step"] * np.cumsum((folded >> 1) ^ -(folded & 1))).astype(np.float32))
    return np.concatenate(parts) + (unpacked(record["base"], record_of) if record["base"] else 0)


def _codes(values: Tensor, step: float) -> np.ndarray:
    return (values.detach() / step).round_().clamp_(-LARGEST_CODE, LARGEST_CODE).to(torch.int32).numpy(force=True)


def _deflated(codes: np.ndarray) -> np.ndarray:
    """Steps from value to value, with the sign in the lowest bit: all lowest bytes first, then the next, as needed."""
    steps = np.diff(codes, prepend=np.int32(0))
    folded = ((steps << 1) ^ (steps >> 31)).astype("<u4")
    width = max(1, (int(folded.max()).bit_length() + 7) // 8)
    planes = folded.view(np.uint8).reshape(-1, 4).T[:width]
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # on such steps, both faster and smaller than the default
    return np.frombuffer(packer.compress(planes.tobytes()) + packer.flush(), np.uint8)
