"""PyTorch's own OpInfo samples, with their gradients, for the operators that the backend lowers.

By default a seeded few run. `FUSION_SWEEP=1` runs every sample of every such operator in each type, which is slow, and
then checks that each lowering was reached.
"""

import os
import random
import sys

import pytest
import torch
from fusion_checks import assert_same, compiled, widened, with_gradients
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from warploom.fusion import _decompositions, _translate

SWEEP = os.environ.get("FUSION_SWEEP")
# Gradients are compared in the first two.
DTYPES = [torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.float16, torch.float64, torch.uint8]
# OpInfo's names for the operators whose ATen names differ, or that reach ours only through others.
OTHER_NAMES = """
    layer_norm group_norm rms_norm batch_norm softmax log_softmax cross_entropy nll_loss linear matmul pad var var_mean
    scaled_dot_product_attention __getitem__ to float long bool contiguous reshape view_as chunk narrow isfinite square
    __rsub__ __rpow__ __rdiv__ true_divide
""".split()
LOWERED = {name.split("::")[1].split(".")[0] for name in [*_translate.LOWERINGS, *_translate.VIEWS]}
NAMES = {*LOWERED, *_decompositions.BY_PYTORCH, *OTHER_NAMES}


def cases():
    operators = [op for op in op_db if op.name.removeprefix("nn.functional.") in NAMES]
    every = [(op, dtype) for op in operators for dtype in DTYPES if op.supports_dtype(dtype, "cpu")]
    chosen = every if SWEEP else random.Random(0).sample(every, 16)
    return [pytest.param(op, dtype, id=f"{op.formatted_name}-{str(dtype)[6:]}") for op, dtype in chosen]


@pytest.fixture(scope="module")
def reached():
    names = set()

    def noting(name, lowering):
        return lambda *args, **kwargs: (lowering(*args, **kwargs), names.add(name))[0]

    with pytest.MonkeyPatch.context() as patch:
        for name, lowering in _translate.LOWERINGS.items():
            patch.setitem(_translate.LOWERINGS, name, noting(name, lowering))
        yield names


@pytest.mark.parametrize(("op", "dtype"), cases())
def test_an_operator_agrees_with_eager(op, dtype, device, reached):
    if not op.supports_dtype(dtype, device):
        pytest.skip("PyTorch has no such kernel on this device")
    differentiable = op.supports_autograd and dtype in DTYPES[:2] and dtype in op.supported_backward_dtypes(device)
    samples = list(op.sample_inputs(device, dtype, requires_grad=differentiable))
    samples = samples if SWEEP else random.Random(0).sample(samples, min(3, len(samples)))
    # Tracing a graph costs PyTorch far more than one more operator in it does.
    for first in range(0, len(samples), 12):
        try:
            compare(op.op, samples[first : first + 12], dtype, fullgraph=True)
        except (AssertionError, torch._dynamo.exc.Unsupported):
            for sample in samples[first : first + 12]:
                compare(op.op, [sample], dtype, fullgraph=False)
            if not isinstance(sys.exc_info()[1], torch._dynamo.exc.Unsupported):
                raise


def copied(x):
    storage = x.untyped_storage().clone()
    return x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride()).requires_grad_(x.requires_grad)


def compare(operator, samples, dtype, fullgraph):
    def call_all(calls):
        return [operator(*args, **kwargs) for args, kwargs in calls]

    def run(function, calls):
        # Some operators change their arguments.
        calls = tree_map_only(torch.Tensor, copied, calls)
        torch.manual_seed(0)
        return with_gradients(function, calls), [x for x in tree_leaves(calls) if isinstance(x, torch.Tensor)]

    calls = [((sample.input, *sample.args), sample.kwargs) for sample in samples]
    precise = run(call_all, widened(calls)) if dtype.is_floating_point and dtype != torch.float64 else None
    try:
        assert_same(run(compiled(call_all, fullgraph=fullgraph), calls), run(call_all, calls), precise, dtype)
    except AssertionError as error:
        raise AssertionError(f"{samples[0].summary()}, and {len(samples) - 1} more: {error}") from None


def test_the_lowerings_that_no_sample_reaches(device, reached):
    def function(x):
        aten, prims = torch.ops.aten, torch.ops.prims
        count = prims.iota(4, start=5, step=-2, dtype=torch.int64, device=x.device, requires_grad=False)
        return aten.zero(x), aten.fill(x, x[1, 2]), count, prims.convert_element_type(x, torch.half), prims.sum(x, [0])

    x = torch.randn(3, 4, device=device)
    assert_same(compiled(function, fullgraph=True)(x), function(x))
    assert {"aten::zero", "aten::fill.Tensor", "prims::iota", "prims::convert_element_type", "prims::sum"} <= reached


@pytest.mark.skipif(not SWEEP, reason="needs FUSION_SWEEP=1")
def test_the_sweep_reached_every_lowering(reached):
    assert not _translate.LOWERINGS.keys() - reached
