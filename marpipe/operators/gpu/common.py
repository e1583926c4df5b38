"""What the GPU kernels share.

Each kernel's tensors end in an axis with one entry a thread, so any axis before it lives in that thread's registers.
"""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

ROUNDER = tl.constexpr(1.5 * 2**23)  # adding it rounds a float to a whole number, which its low bits then hold
ROUNDER_BITS = tl.constexpr(0x4B400000)


def kernel(function: Callable[..., None]) -> Any:
    """Compile once for all sizes. Only a stride of 1 and the alignment of marpipe's own buffers are specialised on.

    Triton fixes a parameter annotated `int` at 32 bits, so strides are annotated as tensors.
    """
    parameters = inspect.signature(function).parameters
    strides = [name for name in parameters if name.endswith("_stride")]
    sizes = [name for name, parameter in parameters.items() if parameter.annotation is int]
    return triton.jit(function, do_not_specialize=sizes, do_not_specialize_on_alignment=[*strides, "values", "out"])


@triton.jit
def locate(share: tl.tensor, last: tl.tensor) -> tuple:
    """The cell at a share of the way from cell 0 to the last, plus ROUNDER_BITS, and the offset from its middle.

    This clamps, rounds and converts in three multiply-adds, where the plain instructions run at a quarter of the rate.
    """
    share = tl.minimum(tl.maximum(share, 0.0), 1.0)
    rounded = tl.fma(share, last, ROUNDER)
    return rounded.to(tl.int32, bitcast=True), tl.fma(share, last, tl.fma(rounded, -1.0, ROUNDER))


@triton.jit
def load_four(pointer: tl.tensor, threads: tl.constexpr) -> tuple:
    """Four numbers for every thread, in one 16-byte load."""
    four = tl.load(pointer + tl.zeros((threads, 1), tl.int32) + tl.arange(0, 4))
    even, odd = tl.split(four.reshape(threads, 2, 2))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def advance(pointers: tl.tensor, count: tl.tensor, step_bytes: tl.tensor) -> tl.tensor:
    """Unsigned factors and a step in bytes make this one instruction."""
    distance = count.to(tl.uint32).to(tl.int64) * tl.cast(step_bytes, tl.uint32).to(tl.int64)
    return (pointers.to(tl.pointer_type(tl.int8)) + distance).to(pointers.dtype)


@triton.jit
def load(pointers: tl.tensor) -> tl.tensor:
    """Loading a flat tensor keeps the compiler from spreading a thread's registers over other threads."""
    return tl.load(pointers.reshape(pointers.numel)).reshape(pointers.shape)


@triton.jit
def add_to(out: tl.tensor, offsets: tl.tensor, addend: tl.tensor, inside: tl.tensor) -> None:
    pointers, inside = out + offsets.reshape(offsets.numel), inside.reshape(offsets.numel)
    tl.store(pointers, tl.load(pointers, inside) + addend.reshape(offsets.numel), inside)
