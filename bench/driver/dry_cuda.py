"""A Python program's side of dry CUDA. `tests/dry/src/log.rs` describes the log."""

import ctypes
import json

from worker import Message

PROCESS = ctypes.CDLL(None)


def is_present() -> bool:
    return hasattr(PROCESS, "dry_cuda_take_log")


def take_log() -> Message:
    PROCESS.dry_cuda_take_log.restype = ctypes.c_char_p
    return dict(json.loads(PROCESS.dry_cuda_take_log()))


def set_capacity(capacity: int) -> None:
    PROCESS.dry_cuda_set_capacity(ctypes.c_size_t(capacity))
