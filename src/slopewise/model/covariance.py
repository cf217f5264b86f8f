"""A model's coefficient covariance, or the reason why it has none."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.formula.design import Design
from slopewise.i18n import N_, _
from slopewise.linalg.arrays import FloatArray
from slopewise.losses import LOSSES

NO_COVARIANCE_REASONS = {
    "penalised": N_("a penalty biases the coefficients on purpose"),
    "constrained": N_("an estimate that cannot be negative is not normally distributed"),
    "saturated": N_("there are no more distinct rows than coefficients"),
    "wide": N_("the table is too wide for a covariance matrix"),
    "ties": N_("so many rows lie exactly on the fit that their density there is unknown"),
    "extreme_quantile": N_("fewer than one row is expected beyond that quantile"),
    "few_clusters": N_(
        "the terms fit each cluster's own mean, which leaves no variation "
        "between clusters to measure"
    ),
    "not_converged": N_("training stopped short of the optimum"),
}


@dataclass(frozen=True)
class NoCovariance:
    """Replaces the `CovarianceEstimate` in a model without standard errors."""

    reason: str
    """A key of `NO_COVARIANCE_REASONS`, or a loss's name. A model file stores this."""

    def describe_reason(self) -> str:
        """Return the reason as a translated clause."""
        if loss_type := LOSSES.get(self.reason):
            return _("it was fitted with {loss}", code=self.reason, loss=loss_type.format_title())
        return _(NO_COVARIANCE_REASONS[self.reason], code=self.reason)


class CovarianceEstimate(NamedTuple):
    """The covariance of the fitted value at `center` and the slopes, as `root @ root.T`.

    `root` is upper triangular.
    """

    kind: str
    """The estimator's name, such as classical or HC3."""
    degrees_of_freedom: int
    center: FloatArray
    root: FloatArray
    inestimable_indices: tuple[int, ...] = ()
    """The indices of the coefficients whose standard errors cannot be estimated."""
    lags: int | None = None
    """The maximum lag, in rows, at which residuals may be correlated."""
    is_clipped: bool = False
    """Whether the estimate had a negative eigenvalue, which was clipped to zero."""
    negative_root: FloatArray | None = None
    """The root of what clipping added. A combination of coefficients has a negative variance, and
    so no standard error, if its variance under this root exceeds that under `root`."""
    cluster_counts: Mapping[str, int] = {}
    """The number of clusters in each clustering column. Older model files do not have it."""

    @property
    def negative_part(self) -> CovarianceEstimate:
        """The covariance whose root is `negative_root`, or has no columns if there is none."""
        return self._replace(
            root=self.root[:, :0] if self.negative_root is None else self.negative_root
        )

    @property
    def uncentered_root(self) -> FloatArray:
        """The root for the intercept and the slopes, instead of the fitted value at `center`."""
        return np.vstack([self.root[0] - self.center @ self.root[1:], self.root[1:]])

    def compute_standard_errors(self, design: Design) -> FloatArray:
        """Return the standard errors of the intercept and the slopes, for raw powers."""
        raw_root = design.convert_to_raw_powers(self.uncentered_root)
        return np.asarray(np.linalg.norm(raw_root, axis=1))

    def find_negative_variances(self, design: Design) -> list[int]:
        """Return the indices of the coefficients whose variance was negative before clipping."""
        negative_errors = self.negative_part.compute_standard_errors(design)
        return np.flatnonzero(negative_errors > self.compute_standard_errors(design)).tolist()
