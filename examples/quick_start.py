"""The README's example: a model and a kernel go in, and an engine file comes out."""

import opweld


@opweld.pointwise
def quick_gelu(x: opweld.Scalar) -> opweld.Scalar:
    return x * opweld.sigmoid(1.702 * x)


name = "sentence-transformers/all-MiniLM-L6-v2"
engine = opweld.open_engine(name, replace={"opweld::gelu": quick_gelu})
engine.save("minilm.engine")

inputs = opweld.Model(name).tokenize(["a small dog", "a puppy"])
dog, puppy = engine.run(**inputs)["sentence_embedding"]
print(dog @ puppy)
