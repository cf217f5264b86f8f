"""Lazy predictions for a Dask collection."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import pandas as pd

from slopewise.errors import DataError


def predict_lazily(
    model: Any, rows: Any, interval: float | None, mean: bool, unseen: str | None, retransform: str
) -> Any:
    """Return a Dask collection that applies `model.predict` to each partition of `rows`.

    A frame gives a series, and an array gives a vector. With an `interval`, the result is a frame
    or matrix with three columns: the prediction, the lower bound and the upper bound. A model
    for each target gives those columns for each target, in the order and under the names that the
    `predict` command does.
    """
    targets = list(model) if isinstance(model, Mapping) and not getattr(model, "by", ()) else []
    names = ["prediction", "lower", "upper"] if interval else ["prediction"]
    names = [f"{name}_{target}" for target in targets for name in names] or names
    shape = (len(names),) if interval or targets else ()

    def predict_array(partition: Any) -> Any:
        if not len(partition):
            return np.zeros((0, *shape))
        result = model.predict(
            partition, interval=interval, mean=mean, unseen=unseen, retransform=retransform
        )
        return np.stack(result, axis=-1).reshape(-1, *shape) if interval else result

    def predict_frame(partition: Any) -> Any:
        values = predict_array(partition)
        if shape:
            return pd.DataFrame(values, partition.index, names)
        return pd.Series(values, partition.index, name="prediction")

    if hasattr(rows, "map_partitions"):
        return rows.map_partitions(predict_frame, meta=predict_frame(rows._meta))
    if rows.ndim != 2:
        raise DataError(
            "`rows` must be a 2D array; got shape {shape}.", code="invalid_shape", shape=rows.shape
        )
    whole_rows = rows.rechunk({1: -1})
    if shape:
        chunks = rows.chunks[0], shape
        return whole_rows.map_blocks(predict_array, chunks=chunks, meta=np.zeros((0, *shape)))
    return whole_rows.map_blocks(predict_array, drop_axis=1, meta=np.zeros(0))
