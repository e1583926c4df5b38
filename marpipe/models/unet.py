"""The one U-Net that every model is built on."""

import math
from collections.abc import Callable
from itertools import pairwise, product

import torch
from pydantic import BaseModel, Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

EMBEDDING = 64

Convolution = Callable[..., nn.Conv2d | nn.Conv3d]
_CONVOLUTIONS: dict[int, tuple[Convolution, Callable[..., nn.Module]]] = {
    2: (nn.Conv2d, nn.ConvTranspose2d),
    3: (nn.Conv3d, nn.ConvTranspose3d),
}


class NetworkSize(BaseModel, extra="forbid", frozen=True):
    """Channels, and residual blocks on each side, for each level. The first level works at half resolution."""

    widths: tuple[PositiveInt, ...] = Field(min_length=1)
    blocks: tuple[PositiveInt, ...]

    @model_validator(mode="after")
    def _one_entry_a_level(self) -> "NetworkSize":
        if len(self.widths) != len(self.blocks):
            raise ValueError("widths and blocks must have the same length")
        return self


class UNet(nn.Module):
    """A residual U-Net for images of any size.

    It has no normalisation and no attention, so a pixel depends on its neighbourhood alone. Tiles with a wide enough
    halo therefore give exactly the result of the whole image, and no view depends on its batch.
    """

    tile_pixels = 1280
    dimensions = 2
    memory_format = torch.channels_last

    def __init__(
        self, size: NetworkSize, inputs: int, outputs: int, *, timed: bool = False, mask_pyramid: bool = False
    ) -> None:
        super().__init__()
        self.stride = 2 ** len(size.widths)
        reach = sum((4 * count + 2) * 2**level for level, count in enumerate(size.blocks, start=1))
        self.halo = math.ceil(reach / self.stride) * self.stride
        levels = list(zip(size.widths, size.blocks, strict=True))
        self.clock = _FourierFeatures() if timed else None
        conv, transposed = _CONVOLUTIONS[self.dimensions]
        self.stem = conv(2**self.dimensions * inputs, size.widths[0], 3, padding=1)
        self.encoder = nn.ModuleList(_Level(conv, width, count, timed, mask_pyramid) for width, count in levels)
        self.decoder = nn.ModuleList(_Level(conv, width, count, timed, False) for width, count in levels)
        self.down = nn.ModuleList(conv(a, b, 2, stride=2, bias=False) for a, b in pairwise(size.widths))
        self.up = nn.ModuleList(transposed(b, a, 2, stride=2, bias=False) for a, b in pairwise(size.widths))
        self.head = conv(size.widths[0], 2**self.dimensions * outputs, 3, padding=1, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(self, channels: list[Tensor], time: Tensor | None = None) -> Tensor:
        """Map images of shape (batch, rows, columns) to (outputs, batch, rows, columns), in float32.

        The mask pyramid is built from the first channel.
        """
        rows, columns = channels[0].shape[1:]
        images = pad_to_multiple(self._stacked(channels), self.stride)
        with own_precision(images):
            embedding = self.clock(time) if self.clock else None
            result = self._in_tiles(images, embedding)
        return result[..., :rows, :columns].float().transpose(0, 1)

    def _stacked(self, channels: list[Tensor]) -> Tensor:
        precision = torch.float16 if channels[0].is_cuda else torch.float32
        return torch.stack([channel.to(precision) for channel in channels], dim=1)

    def _in_tiles(self, images: Tensor, embedding: Tensor | None) -> Tensor:
        tile, halo = self.tile_pixels // self.stride * self.stride, self.halo
        batch, _, rows, columns = images.shape
        if max(rows, columns) <= tile + 2 * halo:
            return self._whole(images, embedding)
        result = images.new_empty(batch, self.head.out_channels // 4, rows, columns)
        for row, column in product(range(0, rows, tile), range(0, columns, tile)):
            top, left = max(row - halo, 0), max(column - halo, 0)
            part = self._whole(images[..., top : row + tile + halo, left : column + tile + halo], embedding)
            inner = part[..., row - top :, column - left :][..., :tile, :tile]
            result[..., row : row + tile, column : column + tile] = inner
        return result

    def _whole(self, images: Tensor, embedding: Tensor | None) -> Tensor:
        mask = images[:, :1]
        x = self.stem(self._folded(images).contiguous(memory_format=self.memory_format))
        skips = []
        for depth, level in enumerate(self.encoder):
            x = level(self.down[depth - 1](x) if depth else x, embedding, mask)
            skips.append(x)
        x = self.decoder[-1](skips.pop(), embedding, mask)
        for depth in reversed(range(len(skips))):
            x = self.decoder[depth](self.up[depth](x) + skips.pop(), embedding, mask)
        return self._unfolded(self.head(x))

    def _folded(self, images: Tensor) -> Tensor:
        return functional.pixel_unshuffle(images, 2)

    def _unfolded(self, images: Tensor) -> Tensor:
        return functional.pixel_shuffle(images, 2)


class VolumeUNet(UNet):
    """The same network for boxes of voxels, whose sides are multiples of its stride."""

    dimensions = 3
    memory_format = torch.channels_last_3d

    def forward(self, channels: list[Tensor], time: Tensor | None = None) -> Tensor:
        boxes = self._stacked(channels)
        with own_precision(boxes):
            return self._whole(boxes, None).float().transpose(0, 1)

    def _folded(self, images: Tensor) -> Tensor:
        cubes = images.unfold(2, 2, 2).unfold(3, 2, 2).unfold(4, 2, 2)
        return cubes.permute(0, 2, 3, 4, 1, 5, 6, 7).flatten(4).movedim(4, 1)

    def _unfolded(self, images: Tensor) -> Tensor:
        batch, _, *sides = images.shape
        cubes = images.unflatten(1, (-1, 2, 2, 2)).permute(0, 1, 5, 2, 6, 3, 7, 4)
        return cubes.reshape(batch, -1, *(2 * side for side in sides))


def own_precision(images: Tensor) -> torch.autocast:
    """Float16 on a GPU. Bfloat16 would round a line integral by more than a good fill's whole error."""
    return torch.autocast(images.device.type, torch.float16, enabled=images.is_cuda, cache_enabled=False)


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Repeat the last row and column until both sizes are multiples."""
    rows, columns = (-size % multiple for size in images.shape[-2:])
    return functional.pad(images, (0, columns, 0, rows), mode="replicate") if rows or columns else images


class _FourierFeatures(nn.Module):
    """Gaussian Fourier features of the noise level (Tancik et al. 2020)."""

    frequencies: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("frequencies", 2 * math.pi * torch.randn(EMBEDDING // 2))
        self.mix = nn.Linear(EMBEDDING, EMBEDDING)

    def forward(self, time: Tensor) -> Tensor:
        phases = time.reshape(-1, 1) * self.frequencies
        return functional.silu(self.mix(torch.cat([phases.sin(), phases.cos()], dim=1)))


class _Level(nn.Module):
    def __init__(self, conv: Convolution, width: int, blocks: int, timed: bool, masked: bool) -> None:
        super().__init__()
        # Adding a 1 x 1 convolution of the mask equals joining it to the channels, and keeps their count even.
        self.join_mask = nn.Conv2d(1, width, 1, bias=False) if masked else None
        self.blocks = nn.ModuleList(_Block(conv, width, timed) for _ in range(blocks))

    def forward(self, x: Tensor, embedding: Tensor | None, mask: Tensor) -> Tensor:
        if self.join_mask:
            x = x + self.join_mask(functional.avg_pool2d(mask, mask.shape[-1] // x.shape[-1]))
        for block in self.blocks:
            x = block(x, embedding)
        return x


class _Block(nn.Module):
    def __init__(self, conv: Convolution, width: int, timed: bool) -> None:
        super().__init__()
        self.first = conv(width, width, 3, padding=1, bias=not timed)
        self.shift = nn.Linear(EMBEDDING, width) if timed else None
        self.second = conv(width, width, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(self.first.weight)

    def forward(self, x: Tensor, embedding: Tensor | None) -> Tensor:
        hidden = self.first(x)
        if self.shift:
            hidden = hidden + self.shift(embedding)[:, :, None, None]
        return x + self.second(functional.silu(hidden))
