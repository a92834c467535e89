"""The device, the precision and the CPU settings of a training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ltv_tasks.settings.value import ValueSettings

MIN_WIDE_LAYER_WIDTH = 128  # from this width on, matrix products are most of the work
MMAP_THRESHOLD_BYTES = 31 << 20  # just under the largest threshold that glibc adopts


def get_device_type() -> str:
    """Return "cuda" if a GPU is available, else "cpu"."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def create_autocast(settings: ValueSettings) -> torch.autocast:
    """Create a reusable context that computes in bfloat16 if the hardware supports it and `settings.hidden` is wide."""
    if torch.cuda.is_available():
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    # In narrow layers the conversions cost more than the faster products save.
    return torch.autocast(get_device_type(), torch.bfloat16, enabled=has_bfloat16 and _is_wide(settings))


@contextmanager
def configure_cpu(settings: ValueSettings) -> Iterator[None]:
    """Set the thread count for the widths in `settings.hidden`, and flush denormal numbers, within the context."""
    thread_count = torch.get_num_threads()
    # A narrow network gains nothing from threads, and their synchronization slows it tenfold when a core is busy.
    torch.set_num_threads(thread_count if _is_wide(settings) else 1)
    torch.set_flush_denormal(True)  # weights that decay towards zero would slow every product tenfold
    # After it frees a block this large, glibc reuses smaller ones instead of mapping new pages (mallopt(3)).
    torch.empty(MMAP_THRESHOLD_BYTES, dtype=torch.uint8)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(thread_count)


def _is_wide(settings: ValueSettings) -> bool:
    return min(settings.hidden) >= MIN_WIDE_LAYER_WIDTH
