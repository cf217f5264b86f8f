"""Fits on device arrays, against lstsq and the plain normal equations.

Usage: python benchmarks/gpu.py [DEVICE]

It needs PyTorch and, on a CUDA device, CuPy. Both libraries get views of the same memory. The
peers' intercept column is built beforehand, outside the timing.
"""

import sys

import torch
from harness import (
    assert_close,
    format_duration,
    format_ratio,
    get_parameters,
    print_row,
    print_table_header,
    time_interleaved,
)
lazy import cupy

import slopewise as sw


def generate_tensors(row_count, column_count, device):
    """Return float64 features, a target, and the features with an intercept column."""
    x = torch.randn((row_count, column_count), dtype=torch.float64, device=device) + 2
    y = x.sum(dim=1) + torch.randn_like(x[:, 0])
    return x, y, torch.cat([torch.ones_like(x[:, :1]), x], dim=1)


def benchmark_library(library_name, library, tensors):
    """Print the times for `tensors`, viewed as arrays of `library`."""
    _x_tensor, y_tensor, design_tensor = tensors
    x, y, design = map(library.from_dlpack, tensors)
    # Each call ends with a copy to the host, which synchronizes with the device.
    ours, lstsq, normal_equations, one_read = time_interleaved(
        lambda: sw.fit(x, y),
        lambda: torch.linalg.lstsq(design_tensor, y_tensor[:, None]).solution.ravel().tolist(),
        lambda: library.linalg.solve(design.T @ design, design.T @ y).tolist(),
        lambda: x.sum().item(),
    )
    peer_cells = []
    for peer in lstsq, normal_equations:
        assert_close(get_parameters(ours.result), peer.result)
        ratio = format_ratio(peer.seconds / ours.seconds)
        peer_cells.append(f"{format_duration(peer.seconds)} ({ratio})")
    print_row(
        f"{x.shape[0]:,} × {x.shape[1]}",
        library_name,
        format_duration(ours.seconds),
        *peer_cells,
        f"{ours.seconds / one_read.seconds:.1f}",
    )


def main(device):
    libraries = {"PyTorch": torch}
    device_name = device
    is_cuda = device.startswith("cuda")
    if is_cuda:
        libraries["CuPy"] = cupy
        device_name = torch.cuda.get_device_name(device)
        cupy.cuda.Device(torch.device(device).index or 0).use()
    print_table_header(
        f"float64 on {device_name}",
        "rows × features",
        "arrays",
        "slopewise",
        "`torch.linalg.lstsq`",
        "normal equations",
        "our time in reads of X",
    )
    torch.manual_seed(0)
    for row_count, column_count in (20_000_000, 20), (5_000_000, 100):
        tensors = generate_tensors(row_count if is_cuda else row_count // 20, column_count, device)
        for library_name, library in libraries.items():
            benchmark_library(library_name, library, tensors)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "cuda")
