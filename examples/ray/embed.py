"""Embeds a dataset with Ray Data. The engine travels as its recipe, through the cache.

python embed.py sentences.txt embeddings/ [--model ID_OR_FOLDER] [--workers 2] [--cache FOLDER]
"""

import argparse

import numpy as np
import ray

import opweld


class Embedder:
    def __init__(self, engine: opweld.Engine, model: str) -> None:
        self.batcher = opweld.Batcher(engine, outputs=["last_hidden_state"])
        self.model = opweld.Model(model)
        print("built the engine" if engine.was_built else "found the engine in the cache")

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        # Each text is a request, so earlier ones run while later ones are tokenized.
        futures = [self.batcher.submit(**self.model.tokenize(text)) for text in batch["text"]]
        sums = np.stack([future.result()["last_hidden_state"][0].sum(0) for future in futures])
        batch["embedding"] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", help="a text file, with one on each line")
    parser.add_argument("output", help="a folder for Parquet files")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument(
        "--batch", type=int, default=256, help="the texts that a worker takes at once"
    )
    parser.add_argument("--cache", help="the workers' cache, which they may share")
    options = parser.parse_args()

    precision = "fp32" if opweld.find_device() == "cpu" else "fp16"
    engine = opweld.open_engine(options.model, precision=precision, skip_padding=True)

    ray.init(runtime_env={"env_vars": {"OPWELD_CACHE_DIR": options.cache} if options.cache else {}})
    ray.data.read_text(options.sentences, override_num_blocks=4 * options.workers).map_batches(
        Embedder,
        fn_constructor_args=(engine, options.model),
        batch_size=options.batch,
        compute=ray.data.ActorPoolStrategy(size=options.workers),
        num_cpus=0.25,
        num_gpus=0 if engine.device == "cpu" else 1 / options.workers,
    ).write_parquet(options.output)


if __name__ == "__main__":
    main()
