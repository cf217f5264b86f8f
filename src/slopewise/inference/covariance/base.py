"""The interface of an estimator of the coefficients' covariance."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from slopewise.dataset.problem import TableSolution
from slopewise.dataset.scan import Scan
from slopewise.inference.influence import LeastSquaresFit
from slopewise.linalg.arrays import FloatArray
from slopewise.linalg.factorizations import compute_matrix_root, compute_qr_triangle
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.options import FitOptions


class CovarianceEstimator(ABC):
    """The base class of the estimators in `COVARIANCE_ESTIMATORS`."""

    kind: ClassVar[str]
    """The name that is stored in `CovarianceEstimate.kind`."""

    def get_required_columns(self, options: FitOptions) -> tuple[str, ...]:
        """Return the columns that the estimator reads in addition to the model's."""
        return ()

    @abstractmethod
    def estimate_covariance(
        self, scan: Scan, solution: TableSolution, fit: LeastSquaresFit
    ) -> CovarianceEstimate | NoCovariance:
        """Return the covariance of the coefficients, or the reason why it cannot be estimated.

        An implementation may rely on `solution.dataset.reduce` merging blocks in row order.
        """


def compute_sandwich_root(
    bread: FloatArray, meat: FloatArray, *extra_vectors: FloatArray
) -> FloatArray:
    """Return an upper triangular U with UUᵀ = bread · meat · breadᵀ + Σ vvᵀ of `extra_vectors`."""
    root = np.column_stack([bread @ compute_matrix_root(meat), *extra_vectors])
    # QR gives a lower triangular root. Reversing the coefficients' order makes it upper triangular.
    return compute_qr_triangle(root[::-1].T).T[::-1, ::-1].copy()
