"""opweld and PyTorch: a pack's operators in its dispatcher, and its programs in engines.

`torch.compile(module, backend="opweld", options=...)` needs no import, and takes the options of
`opweld.open_engine`.
"""

from opweld.torch._registry import register

__all__ = ["register"]
