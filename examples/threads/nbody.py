"""Lesson 5: one step of gravity between all pairs of bodies, with vectors and a helper.

A thread moves one body. The block brings the others through shared memory a batch at a time, so that each is loaded
once for all its threads. A thread with no body of its own still loads, and still meets the barriers.
"""

import warploom as wl

BLOCK = 256
SOFTENING = 0.01


@wl.func
def pull(here: wl.vec3, body: wl.vec4):
    """The acceleration toward a body, whose `w` is its mass."""
    offset = wl.vec3(body.x, body.y, body.z) - here
    inverse = wl.rsqrt(SOFTENING + offset.x * offset.x + offset.y * offset.y + offset.z * offset.z)
    return offset * (body.w * inverse * inverse * inverse)


@wl.kernel
def step(bodies: wl.array[wl.vec4], velocities: wl.array[wl.vec3], moved: wl.array[wl.vec4], dt: float):
    batch = wl.shared(BLOCK, wl.vec4)
    t, n = wl.threadIdx.x, len(bodies)
    i = wl.blockIdx.x * BLOCK + t
    own = bodies[i] if i < n else wl.vec4()
    here, acceleration = wl.vec3(own.x, own.y, own.z), wl.vec3()
    for start in range(0, n, BLOCK):
        batch[t] = bodies[start + t] if start + t < n else wl.vec4()  # No mass, so no pull.
        wl.syncthreads()
        for j in range(BLOCK):
            acceleration += pull(here, batch[j])
        wl.syncthreads()
    if i < n:
        velocity = velocities[i] + acceleration * dt
        velocities[i] = velocity
        moved[i] = wl.vec4(here + velocity * dt, own.w)


def launch(bodies, velocities, moved, dt):
    return step[wl.cdiv(len(bodies), BLOCK), BLOCK](bodies, velocities, moved, dt)


if __name__ == "__main__":
    bodies = wl.array([wl.vec4(-1, 0, 0, 1), wl.vec4(1, 0, 0, 1)], dtype=wl.vec4)
    velocities, moved = wl.zeros(2, wl.vec3), wl.empty(2, wl.vec4)
    launch(bodies, velocities, moved, dt=1.0)
    print(f"Two bodies at -1 and 1 fall to {moved.tolist()[0][0]:.3f} and {moved.tolist()[1][0]:.3f}.")
