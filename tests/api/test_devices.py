"""Device arrays of any dtype give the float64 result. PyTorch and JAX are tested if installed."""

import array_api_strict
import numpy as np
import pytest
from support import (
    get_intercept_and_coefficients,
    make_regression_data,
    solve_reference_least_squares,
)

import slopewise as sw
from slopewise.linalg.arrays import to_host


def make_integer_data():
    """Return integers that every float dtype represents exactly. The last column is dependent."""
    x, y = make_regression_data(400, 2)
    x = np.round(20 * (x - x.mean(axis=0)) / x.std(axis=0))
    return np.column_stack([x, x.sum(axis=1)]), np.round(y)


def assert_matches_reference(convert):
    """Assert that arrays made by `convert` give the reference coefficients and predictions."""
    x, y = make_integer_data()
    fit = sw.fit(convert(x), convert(y))
    expected = solve_reference_least_squares(x[:, :2], y)
    assert get_intercept_and_coefficients(fit) == pytest.approx(expected, rel=1e-11)
    predicted = np.from_dlpack(fit.predict(convert(x)), device="cpu")
    assert predicted == pytest.approx(expected[0] + x[:, :2] @ expected[1:], rel=1e-11)


def test_summary_of_table_larger_than_its_sample_matches_host():
    x, y = make_regression_data(6_000, 3)
    on_device = sw.fit(array_api_strict.asarray(x), array_api_strict.asarray(y))
    assert on_device.notes == sw.fit(x, y).notes
    assert str(on_device).splitlines()[0] == str(sw.fit(x, y)).splitlines()[0]


def test_read_only_export_is_writable_on_host():
    """JAX exports read-only memory, and residuals are computed in place."""
    values = np.arange(3.0)
    values.flags.writeable = False
    on_host = to_host(array_api_strict.asarray(values))
    on_host += 1
    assert on_host.tolist() == [1, 2, 3]
    assert values.tolist() == [0, 1, 2]


def test_device_without_float64_falls_back_to_host():
    device = array_api_strict.Device("no_float64")
    assert_matches_reference(
        lambda values: array_api_strict.asarray(values.astype(np.float32), device=device)
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("layout", ["strided", "sparse_coo", "sparse_csr"])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_pytorch_tensor_matches_reference(dtype, layout):
    torch = pytest.importorskip("torch")

    def to_tensor(values):
        tensor = torch.tensor(values, dtype=getattr(torch, dtype))
        is_dense = layout == "strided" or values.ndim == 1
        return tensor if is_dense else tensor.to_sparse(layout=getattr(torch, layout))

    assert_matches_reference(to_tensor)


def test_pytorch_device_without_float64_matches_reference():
    torch = pytest.importorskip("torch")

    class NoFloat64Mode(torch.overrides.TorchFunctionMode):
        """Rejects float64 tensors, as Apple's MPS backend does."""

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
                raise TypeError("This device has no float64.")
            return result

    with NoFloat64Mode():
        assert_matches_reference(lambda values: torch.tensor(values, dtype=torch.float32))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int32"])
def test_jax_array_in_32_bit_mode_matches_reference(dtype):
    jnp = pytest.importorskip("jax.numpy")
    assert_matches_reference(lambda values: jnp.asarray(values, dtype=dtype))
