"""Loss functions. Each is one file, and is registered here."""

from slopewise.losses.base import Loss
from slopewise.losses.huber import HuberLoss
from slopewise.losses.quantile import QuantileLoss
from slopewise.losses.squared import SquaredLoss

LOSSES: dict[str, type[Loss]] = {loss.name: loss for loss in (SquaredLoss, HuberLoss, QuantileLoss)}
