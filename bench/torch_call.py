"""What a call of a pack's operator costs in PyTorch, beside a native one that does the same.

python bench/torch_call.py [PACK]
"""

import statistics
import sys
import timeit
from pathlib import Path

import torch

import opweld

CALLS = 2000


def main() -> None:
    default = Path(__file__).parents[1] / "build/examples/ops/libdemo_ops.so"
    demo = opweld.torch.register(sys.argv[1] if len(sys.argv) > 1 else default)
    print(
        f"torch {torch.__version__}: microseconds of host time for a call, as the median of 31 runs"
    )
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        x = torch.ones(4, device=device)
        names = {"torch": torch, "x": x, "demo": demo, "aten": torch.ops.aten}
        calls = ["demo.add_scalar", "aten.add", "torch.add", "demo.inplace_add", "aten.add_"]
        times: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(31):
            for name in calls:
                times[name].append(
                    timeit.timeit(f"{name}(x, 1.5)", globals=names, number=CALLS) / CALLS * 1e6
                )
                if device == "cuda":
                    torch.cuda.synchronize()
        print(
            device,
            ", ".join(f"{name} {statistics.median(each):.2f}" for name, each in times.items()),
        )


if __name__ == "__main__":
    main()
    print("In inference mode:")
    with torch.inference_mode():
        main()
