"""Small dense factorizations."""

import numpy as np

from slopewise.linalg.arrays import FloatArray


def compute_qr_triangle(matrix: FloatArray) -> FloatArray:
    """Return the R of a QR factorization of `matrix`."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def compute_matrix_root(matrix: FloatArray) -> FloatArray:
    """Return L with LLᵀ = a positive semi-definite `matrix`, accurate whatever its rows' scales."""
    norms = np.sqrt(np.maximum(matrix.diagonal(), 0))
    divisors = np.where(norms > 0, norms, 1.0)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / divisors / divisors[:, None])
    root: FloatArray = norms[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    return root


def invert_triangular(upper: FloatArray, out: FloatArray | None = None) -> FloatArray:
    """Invert an `upper` triangle by recursive blocks, with an eighth of the work of `inv`.

    The residual grows with the product of both halves' condition numbers, so this suits a Cholesky
    factor, whose condition number is below 1e7, but not every R of a QR factorization.
    """
    half = len(upper) // 2
    if half < 32:
        inverse = np.linalg.inv(upper)
        if out is not None:
            out[:] = inverse
        return inverse
    out = np.zeros(upper.shape) if out is None else out
    top = invert_triangular(upper[:half, :half], out[:half, :half])
    bottom = invert_triangular(upper[half:, half:], out[half:, half:])
    np.negative(top @ (upper[:half, half:] @ bottom), out=out[:half, half:])
    return out


def is_positive_definite(matrix: FloatArray) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True
