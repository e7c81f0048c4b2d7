"""A kernel inside `tf.function`. TensorFlow's tensors never change, so it adopts an array that the kernel filled."""

import tensorflow as tf

import warploom as wl


@wl.kernel
def differences(x: wl.array(dtype=float), out: wl.array(dtype=float)):
    i = wl.tid()
    out[i] = x[i + 1] - x[i]


def launch(x):
    out = wl.empty(len(x) - 1, float, device="cuda" if "GPU" in x.device else "cpu")
    wl.launch(differences, dim=out.shape, inputs=[x], outputs=[out])
    return tf.experimental.dlpack.from_dlpack(out.__dlpack__())


@tf.function
def steps_between_squares(x):
    return tf.py_function(launch, [x * x], tf.float32) + 1


if __name__ == "__main__":
    print(steps_between_squares(tf.range(5.0)))
