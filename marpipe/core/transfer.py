"""Copies between the host and a GPU at the speed of the bus, which plain `.to` reaches only from pinned memory."""

import functools

import torch

STAGING_BYTES = 2**25
PINNED_RESULT_BYTES = 2**31  # pinned memory cannot be swapped, so larger results do without


def move(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The tensor on the device. It may lose its gradient."""
    if tensor.is_cuda == (device.type == "cuda") or tensor.nbytes < 2**20:
        return tensor.to(device)
    return _download(tensor.detach()) if tensor.is_cuda else _upload(tensor.detach(), device)


def _download(tensor: torch.Tensor) -> torch.Tensor:
    pinned = tensor.nbytes <= PINNED_RESULT_BYTES
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=pinned).copy_(tensor)


def _upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """One piece is staged while the last one travels, on a stream of its own so that the GPU keeps computing."""
    stream = _upload_stream(device)
    count = max(1, STAGING_BYTES // tensor[0].nbytes)
    with torch.cuda.stream(stream):
        result = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
        for target, source in zip(result.split(count), tensor.split(count), strict=True):
            staged = torch.empty(source.shape, dtype=source.dtype, pin_memory=True).copy_(source)
            stream.synchronize()  # keeps two pieces pinned at most
            target.copy_(staged, non_blocking=True)
    torch.cuda.current_stream(device).wait_stream(stream)
    result.record_stream(torch.cuda.current_stream(device))
    return result


@functools.cache
def _upload_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
