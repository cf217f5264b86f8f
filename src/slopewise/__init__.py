"""Linear regression by gradient descent that shows its work and proves its answer."""

from slopewise.concurrency.forking import install_fork_handlers
from slopewise.errors import (
    ConvergenceWarning,
    DataError,
    DivergenceError,
    ExtrapolationWarning,
    OptionError,
    SlopewiseError,
    SlopewiseWarning,
)
from slopewise.legacy_pickles import install_legacy_finder
from slopewise.version import __version__ as __version__
lazy from slopewise.api.descent_plot import plot_descents
lazy from slopewise.api.estimator import LinearRegression as LinearRegression
lazy from slopewise.api.gradients import check_gradient
lazy from slopewise.api.grouped import GroupedFit
lazy from slopewise.api.history_check import HistoryCheck
lazy from slopewise.api.loading import load
lazy from slopewise.api.model import Model
lazy from slopewise.api.model_table import ModelTable, build_table, plot_coefficients
lazy from slopewise.api.prediction import IntervalPrediction
lazy from slopewise.api.results import Comparison, Fit
lazy from slopewise.api.signatures.compare import compare
lazy from slopewise.api.signatures.fit import fit
lazy from slopewise.api.signatures.fit_groups import fit_groups
lazy from slopewise.api.signatures.fit_targets import fit_targets
lazy from slopewise.descent.loop import History
lazy from slopewise.descent.run import Descent
lazy from slopewise.diagnostics import Assessment, Diagnostics
lazy from slopewise.diagnostics.finding import Finding
lazy from slopewise.diagnostics.gradient_check import GradientCheck
lazy from slopewise.diagnostics.residual_patterns import InfluentialRow
lazy from slopewise.inference.hypotheses import WaldTest
lazy from slopewise.model_selection.cross_validation import CrossValidation
lazy from slopewise.model_selection.metrics import LossScores, Scores
lazy from slopewise.reporting.html.notebook import NotebookOutput
lazy from slopewise.solvers.solution import PenaltyPath

install_fork_handlers()
install_legacy_finder()

# LinearRegression is absent, so that `import *` works without scikit-learn.
__all__ = [
    "Assessment",
    "Comparison",
    "ConvergenceWarning",
    "CrossValidation",
    "DataError",
    "Descent",
    "Diagnostics",
    "DivergenceError",
    "ExtrapolationWarning",
    "Finding",
    "Fit",
    "GradientCheck",
    "GroupedFit",
    "History",
    "HistoryCheck",
    "InfluentialRow",
    "IntervalPrediction",
    "LossScores",
    "Model",
    "ModelTable",
    "NotebookOutput",
    "OptionError",
    "PenaltyPath",
    "Scores",
    "SlopewiseError",
    "SlopewiseWarning",
    "WaldTest",
    "build_table",
    "check_gradient",
    "compare",
    "fit",
    "fit_groups",
    "fit_targets",
    "load",
    "plot_coefficients",
    "plot_descents",
]
