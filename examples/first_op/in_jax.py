"""The pack in JAX. Run it where `build/` is."""

import jax

import opweld.jax

mine = opweld.jax.register("build/libmine.so")
print(jax.jit(lambda x: mine.scale(x, factor=10))(jax.numpy.array([1.0, 2.0, 3.0])))
