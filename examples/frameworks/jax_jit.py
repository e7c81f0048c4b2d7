"""A kernel inside `jax.jit`. XLA lends it the buffers of the inputs and the outputs, so nothing is copied."""

import contextlib

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback

import warploom as wl


@wl.kernel
def differences(x: wl.array(dtype=float), out: wl.array(dtype=float)):
    i = wl.tid()
    out[i] = x[i + 1] - x[i]


def launch(context, out, x):
    with wl.on_stream(context.stream) if jax.default_backend() == "gpu" else contextlib.nullcontext():
        wl.launch(differences, dim=out.shape, inputs=[x], outputs=[out])


@jax.jit
def steps_between_squares(x):
    result = jax.ShapeDtypeStruct((len(x) - 1,), x.dtype)
    return buffer_callback(launch, result)(x * x) + 1


if __name__ == "__main__":
    print(steps_between_squares(jnp.arange(5.0)))
