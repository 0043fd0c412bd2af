"""Where networks run, in what precision, and how much fits there."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from climsignal.learning.distributed import local_rank
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.runtime.resources import require_memory, size_in_words

# The rest is for temporaries that an estimate misses, and for fragmentation.
_USABLE_SHARE = 0.5


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where PyTorch can compute on it, else the CPU."""
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"Unknown device {name!r}. Choose auto, cpu or cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("No CUDA device was found. Use --device cpu, or install a CUDA build of PyTorch.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        # A card is listed even if it is full, or if this build has no kernels for it.
        square = torch.ones(8, 8, device=torch.device("cuda", local_rank()))
        (square @ square).sum().item()
    except RuntimeError as cause:
        reason = str(cause).partition("\n")[0]
        problem = f"PyTorch {torch.__version__} cannot use this GPU ({reason})"
        if name == "cuda":
            raise InputError(f"{problem}. Use --device cpu, or a build that supports the card.") from cause
        notify(f"{problem}, so the CPU is used.")
        return torch.device("cpu")
    return torch.device("cuda")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether it is a GPU that multiplies bfloat16. No CPU counts, lest results depend on the processor."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def mixed_precision(device: torch.device) -> torch.autocast:
    """Autocast to bfloat16 on a GPU that has it. A CPU trains in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))


def batch_size(device: torch.device, bytes_each: float, most: int) -> int:
    """How many items to take at once: `most`, or fewer if the GPU has no room for them; at least one."""
    if device.type != "cuda":
        return most
    return max(1, min(most, int(_USABLE_SHARE * _free_bytes() / bytes_each)))


def require_device_memory(device: torch.device, needed_bytes: float, job: str, remedy: str) -> None:
    if device.type != "cuda":
        require_memory(needed_bytes, job, remedy)
    elif needed_bytes > (free := _free_bytes()):
        raise InputError(
            f"{job} needs about {size_in_words(needed_bytes)} on the GPU, which has "
            f"{size_in_words(free)} free. {remedy} Or use --device cpu."
        )


@contextmanager
def explain_out_of_memory() -> Iterator[None]:
    """Turn a full GPU into an `InputError`. It also serves as a decorator."""
    try:
        yield
    except RuntimeError as cause:
        # The driver and cuBLAS report it too, but not as the allocator's own type.
        signs = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
        if not isinstance(cause, torch.OutOfMemoryError) and not any(sign in str(cause) for sign in signs):
            raise
        raise InputError(
            "The GPU ran out of memory. Stop other programs that use it, or use --device cpu."
        ) from cause


def _free_bytes() -> int:
    """What the driver has left, and what PyTorch holds but does not use."""
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
