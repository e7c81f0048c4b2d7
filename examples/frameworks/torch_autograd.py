"""A kernel and its derivative as one of PyTorch's differentiable functions."""

import torch

import warploom as wl


@wl.kernel
def softplus(x: wl.array(dtype=wl.float64), y: wl.array(dtype=wl.float64)):
    i = wl.tid()
    y[i] = wl.max(x[i], 0.0) + wl.log1p(wl.exp(-wl.abs(x[i])))


@wl.kernel
def softplus_slope(x: wl.array(dtype=wl.float64), dy: wl.array(dtype=wl.float64), dx: wl.array(dtype=wl.float64)):
    i = wl.tid()
    dx[i] = dy[i] / (1.0 + wl.exp(-x[i]))


class Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        y = torch.empty_like(x)
        wl.launch(softplus, dim=len(x), inputs=[x], outputs=[y])
        return y

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x)
        # `dy` may be one number with a stride of zero, which an array takes as it is.
        wl.launch(softplus_slope, dim=len(x), inputs=[x, dy], outputs=[dx])
        return dx


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.tensor([-1.0, 0.0, 1.0], dtype=torch.float64, device=device, requires_grad=True)
    Softplus.apply(x).sum().backward()
    print(x.grad)
