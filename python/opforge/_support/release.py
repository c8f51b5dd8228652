"""Which PyTorch this is."""

import torch

TORCH_RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])
