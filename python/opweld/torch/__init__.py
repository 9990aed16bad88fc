"""opweld and PyTorch: a pack's operators in its dispatcher, and its programs in engines."""

from opweld.torch._registry import register

__all__ = ["register"]
