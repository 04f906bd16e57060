"""Prints the modelled milliseconds that PyTorch's events report for a product and a copy."""

import json
from collections.abc import Callable

import torch

matrix = torch.empty(8192, 8192, dtype=torch.bfloat16, device="cuda")
host = torch.empty(matrix.shape, dtype=matrix.dtype, pin_memory=True)
main, side = torch.cuda.current_stream(), torch.cuda.Stream()


def milliseconds(*jobs: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for job in jobs:
        job()
    main.wait_stream(side)
    end.record()
    assert not end.query(), "the host runs ahead of the device"
    end.synchronize()
    return start.elapsed_time(end)


def multiply() -> None:
    matrix.mm(matrix)


def copy() -> None:
    with torch.cuda.stream(side):
        host.copy_(matrix, non_blocking=True)


side_by_side = milliseconds(multiply, copy)
in_turn = milliseconds(multiply, lambda: side.wait_stream(main), copy)
print(json.dumps([milliseconds(multiply), milliseconds(copy), side_by_side, in_turn]))
