"""Keep float32 as float32, whatever the user's program has told PyTorch."""

from collections.abc import Iterator
from typing import Any

import torch

from featurize.engines.threads import process_wide

UNROUNDED = ("ieee", "none")


@process_wide
def true_float32() -> Iterator[None]:
    """Turn off TF32 on a card, and bfloat16 within oneDNN. The program's own settings come back afterwards.

    Only the setting of each kind of operation wins over all others, such as `torch.backends.fp32_precision`.
    """
    backends: Any = torch.backends
    operations = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    operations += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    settings = [(operation, operation.fp32_precision) for operation in operations]
    rounding = [(operation, setting) for operation, setting in settings if setting not in UNROUNDED]
    for operation, _ in rounding:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        for operation, setting in rounding:
            operation.fp32_precision = "none"  # it may only have inherited the setting, and should again
            if operation.fp32_precision != setting:
                operation.fp32_precision = setting
