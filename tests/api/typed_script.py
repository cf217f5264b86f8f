"""A user's script, which mypy checks and nothing runs. A comment marks each expected error."""

from pathlib import Path
from typing import assert_type

import numpy as np
import polars as pl
from numpy.typing import NDArray

import slopewise as sw

type Array = NDArray[np.float64]

frame = pl.read_csv("houses.csv")
fit = sw.fit(frame, "price", features=["area", "age"], cluster="city", ridge="cv", save=Path("m"))
sw.fit(np.eye(3), [1.0, 2.0, 3.0], weights=np.ones(3), init=[0, 0, 0, 0], errors="hc3", lang="zh")
sw.fit(frame, frame["price"], cluster=[frame["city"], "year"], baseline={"city": "Oslo"})

assert_type(fit, sw.Fit)
assert_type(fit.coefficients, dict[str, float])
assert_type(fit.descent, sw.Descent | None)
assert_type(fit.cv, sw.CrossValidation | None)
assert_type(fit.assessment.findings[0], sw.Finding)
assert_type(fit.wald("area = 0"), sw.WaldTest)
assert_type(fit.table(), pl.DataFrame)
assert_type(fit.predict(frame), Array)
assert_type(fit.predict(area=80, mean=0.3), Array)
assert_type(fit.predict(frame, interval=0.95, mean=True, where="age < 9"), sw.IntervalPrediction)
assert_type(fit.predict(area=80, interval=0.95).lower, Array)
assert_type(sw.compare(frame, "price ~ area", "price ~ age", cv=10)[0], sw.Fit)
assert_type(sw.fit_targets(frame, ["price", "rent"], positive=True), sw.GroupedFit)
fits = sw.fit_groups(frame, "price", by="city", errors="hc1")
assert_type(fits.predict(frame), Array)
assert_type(fits.predict(frame, interval=0.9), sw.IntervalPrediction)
assert_type(sw.check_gradient(np.sum, np.ones_like, [1.0]), sw.GradientCheck)

sw.fit(frame, "price", clustr="g")  # error: call-arg
sw.fit(frame, "price", errors="HC9")  # error: arg-type
sw.fit(frame, "price", ridge="auto")  # error: arg-type
sw.fit(frame, "price", iterations="many")  # error: arg-type
sw.compare(frame, "price ~ area", learning_rate=0.1)  # error: call-arg
sw.fit_groups(frame, "price", by="city", anova=True)  # error: call-arg
sw.LinearRegression(solver="sgd")  # error: arg-type
sw.check_gradient(np.sum, np.ones_like, [1.0], lang="fr")  # error: arg-type
fit.predict(frame, intervl=0.95)  # error: call-overload
fit.predict(frame, unseen="ignore")  # error: call-overload
fit.save_figures("figures", "jpg")  # error: arg-type
print(fit.params)  # error: attr-defined
