"""A small dual-domain network, trained by a loss in the volume. dual_domain.yaml enters it in the comparison."""

from pathlib import Path

import torch
import typer
from torch import nn

import marpipe as mp


def network(inputs: int) -> nn.Module:
    last = nn.Conv2d(16, 1, 5, padding=2, bias=False)
    nn.init.zeros_(last.weight)  # so that training starts from the linear fill
    return nn.Sequential(nn.Conv2d(inputs, 16, 5, padding=2), nn.GELU(), last)


def reconstruct(networks: nn.ModuleDict, scan: mp.Projections, trace: mp.Trace) -> mp.Volume:
    linear = mp.inpaint_linear(scan, trace).values
    networks, mask = networks.to(linear.device), trace.mask.to(linear)
    filled = linear + mask * networks["views"](torch.stack([linear, mask], dim=1))[:, 0]
    volume = mp.fdk(scan.with_values(filled))
    return volume.with_hu(volume.hu + 100 * networks["slices"](volume.hu[:, None] / 1000)[:, 0])


@mp.stage
def dual_domain(scan: mp.Projections, trace: mp.Trace, *, weights: Path) -> mp.Volume:
    """Refine the linear fill with one network, and its reconstruction with another."""
    networks = nn.ModuleDict({"views": network(2), "slices": network(1)}).requires_grad_(False)
    networks.load_state_dict(torch.load(weights, map_location="cpu"))
    return reconstruct(networks, scan, trace)


def train(out: Path, cts: Path | None = None, pairs: int = 16, epochs: int = 20, columns: int = 128) -> None:
    geometry = mp.circular_geometry(views=columns // 2, rows=16, columns=columns, pixel_mm=297 / columns)
    dataset = mp.SimulatedPairs(geometry, cts, count=pairs, anatomy_mm=geometry.pixel_at_isocenter_mm)
    items = list(torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=2))  # simulated once
    torch.manual_seed(0)
    networks = nn.ModuleDict({"views": network(2), "slices": network(1)})
    optimizer = torch.optim.Adam(networks.parameters(), lr=3e-4)
    for epoch in range(epochs):
        total_hu = 0.0
        for item in items:
            hu = reconstruct(networks, mp.Projections(item["scan"], geometry), mp.Trace(item["trace"], geometry)).hu
            loss = nn.functional.l1_loss(hu, item["truth"].to(hu.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_hu += loss.item()
        print(f"epoch {epoch}: {total_hu / pairs:.3f} HU")
    torch.save(networks.state_dict(), out)


if __name__ == "__main__":
    typer.run(train)
