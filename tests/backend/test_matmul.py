import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from replaykit.backend import matmul
from replaykit.backend.matmul import batched_matmul, linear
from replaykit.kernels.sparse_gemm import USE_SPARSE_KERNEL, is_sparse

LAYOUTS = [
    lambda x: x,
    lambda x: x.mT.contiguous().mT,
    # Anything read from beside the matrix would show.
    lambda x: torch.nn.functional.pad(x, [1, 2, 1, 2], value=np.nan)[:, 1:-2, 1:-2],
    lambda x: torch.nn.functional.pad(x.mT, [1, 2, 1, 2], value=np.nan)[:, 1:-2, 1:-2].mT,
    lambda x: x[:, :1].expand_as(x),
    lambda x: x[:, :, :1].expand_as(x),
    lambda x: torch.stack([x, x], dim=3)[..., 0],
]
SIDES = st.integers(1, 70) | st.sampled_from([1, 2, 64, 127, 256, 257, 513, 530])


@pytest.fixture(params=[True, False], ids=["GEMM kernel", "torch"], autouse=True, scope="module")
def route(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matmul, "USE_CPU_KERNELS", request.param)
        yield


@settings(deadline=None, max_examples=150, derandomize=True)
@given(
    st.tuples(SIDES, SIDES, SIDES),
    st.tuples(*[st.sampled_from(LAYOUTS)] * 4),
    st.tuples(*[st.booleans()] * 3),
    st.sampled_from([torch.float32, torch.bfloat16]),
    st.booleans(),
)
@example((9, 530, 257), LAYOUTS[:4], (True, True, True), torch.bfloat16, False)
@example((9, 530, 513), LAYOUTS[:4], (True, True, True), torch.float32, False)
@example((9, 40, 3), LAYOUTS[2:6], (True, False, False), torch.float32, False)
@example((9, 40, 2), LAYOUTS[3:7], (True, True, True), torch.float32, False)
@example((9, 530, 1), LAYOUTS[2:6], (True, False, False), torch.float32, False)
@example((9, 530, 1), LAYOUTS[3:7], (True, False, False), torch.float32, False)
@example((9, 130, 130), LAYOUTS[:4], (True, True, True), torch.float32, True)
@example((9, 130, 64), LAYOUTS[3:7], (False, False, True), torch.float32, True)
@example((9, 1, 64), [LAYOUTS[6], *LAYOUTS[:3]], (True, True, False), torch.float32, True)
def test_product_is_exact_on_small_integers_whatever_its_shape_and_layout(
    shape, layouts, options, dtype, has_many_zeros
):
    (rows, depth, columns), (biased, relu, gated) = shape, options
    generator = torch.Generator().manual_seed(0)
    sizes = (rows, depth), (depth, columns), (rows, columns), (rows, columns)
    a, *others = (torch.randint(-1, 2, (2, *size), generator=generator).float() for size in sizes)
    a = a.relu() if has_many_zeros else a + (a == 0)
    a, b, start, gate = (layout(x) for layout, x in zip(layouts, (a, *others), strict=True))
    expected = a.double() @ b.double() + start * biased
    expected = (expected.relu() if relu else expected) * ((gate > 0) | (not gated))
    padded = torch.full((2, rows + 2, columns + 2), 7.0)
    start, gate = start if biased else None, gate if gated else None
    actual = batched_matmul(
        a, b, start, relu=relu, gate=gate, dtype=dtype, out=padded[:, 1:-1, 1:-1]
    )
    # torch's route also rounds the sum to bfloat16, which is exact up to 256.
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=2 * (expected.max() > 250))
    actual.fill_(7)
    assert (padded == 7).all()


def test_single_row_with_zeros_matches_torch():
    a, b, start = torch.randn(3, 2, 37, 37, generator=torch.manual_seed(0))
    a, start = a[:, :1].relu(), start[:, :1]
    torch.testing.assert_close(batched_matmul(a, b, start, relu=True), (start + a @ b).relu())


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_skipping_zeros_does_not_change_the_rounding(layout):
    if not matmul.USE_CPU_KERNELS:
        pytest.skip("torch's rounding depends on the shape")
    a, b, start = torch.randn(3, 5, 150, 150, generator=torch.manual_seed(0))
    a[0].relu_()  # The other runs are dense, so they select the dense kernel for all.
    a = layout(a)
    assert is_sparse(a[:1].numpy())
    assert not is_sparse(a.numpy())
    assert batched_matmul(a[:1], b[:1], start[:1]).equal(batched_matmul(a, b, start)[:1])


def test_sparse_product_skips_the_rows_that_meet_zeros_and_propagates_nan():
    if not (matmul.USE_CPU_KERNELS and USE_SPARSE_KERNEL):
        pytest.skip("the sparse kernel is not in use")
    a, b = torch.zeros(1, 3, 70), torch.full((1, 70, 64), np.inf)
    a[0, :, 65], b[0, 65] = torch.tensor([2, np.nan, 0]), 3
    expected = torch.tensor([6, np.nan, 0]).view(1, 3, 1).expand(1, 3, 64)
    torch.testing.assert_close(batched_matmul(a, b, relu=True), expected, equal_nan=True)


def test_bfloat16_rounds_the_factors_to_the_nearest():
    a, one = torch.tensor([1001.0, 1003.0, -1003.0]).view(1, 3, 1), torch.ones(1, 1, 1)
    assert batched_matmul(a, one, dtype=torch.bfloat16).ravel().tolist() == [1000, 1004, -1004]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nan_passes_relu_and_stays_in_its_row(dtype):
    a = torch.ones(2, 3, 5)
    a[0, 1, 2] = np.nan
    is_nan = batched_matmul(a, torch.ones(2, 5, 70), relu=True, dtype=dtype).isnan()
    assert is_nan[0, 1].all()
    assert is_nan.sum() == 70


@pytest.mark.parametrize("bias_shape", [(1, 4), (3, 1), (3, 4)])
def test_linear_has_the_derivatives_of_a_product_and_a_sum(bias_shape):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = inputs = [
        torch.randn(2, *shape, generator=generator, requires_grad=True)
        for shape in ((3, 5), (5, 4), bias_shape)
    ]
    actual, expected = (
        torch.autograd.grad(y.square().sum(), inputs) for y in (linear(*inputs), x @ weight + bias)
    )
    torch.testing.assert_close(actual, expected)
