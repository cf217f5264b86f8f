"""Minibatch descent, through a shuffle buffer that is filled from random parts of the table.

With a user's learning rate it is plain SGD. Otherwise it is SVRG (Johnson and Zhang, 2013).
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from math import ceil

import numpy as np

from slopewise.concurrency.threads import map_in_order
from slopewise.dataset.problem import TableSolution
from slopewise.dataset.rows import TableDataset
from slopewise.descent import learning_rates
from slopewise.descent.compiled_sgd import compile_minibatch_kernel
from slopewise.descent.loop import Checkpoints, History
from slopewise.descent.objective import Objective
from slopewise.descent.update_rules import UPDATE_RULES, Hyperparameters
from slopewise.errors import DataError
from slopewise.linalg.arrays import FloatArray, IndexArray, as_dense
from slopewise.linalg.dataset import InMemoryDataset
from slopewise.linalg.tiling import iter_row_chunks

_BUFFER_CELLS = 2**18
_CONTIGUOUS_RUN_LENGTH = 16
"""The number of consecutive rows that are fetched together, then shuffled within the buffer."""

RowBuffer = tuple[FloatArray, FloatArray, FloatArray]
"""The x, y and weights of some rows."""


class _InMemoryRowStore:
    """Random access to the rows of a dataset that is in memory."""

    def __init__(self, dataset: TableDataset, term_count: int) -> None:
        self._blocks = [block.to_host() for block in dataset]
        self._term_count = term_count
        self._block_offsets = np.cumsum([0, *(len(block.y) for block in self._blocks)])

    def fetch_rows(self, row_indices: IndexArray) -> RowBuffer:
        """Return a copy of the rows at `row_indices`, which must be in ascending order."""
        row_count = len(row_indices)
        buffer = np.empty((row_count, self._term_count)), np.empty(row_count), np.ones(row_count)
        bounds = pairwise(np.searchsorted(row_indices, self._block_offsets).tolist())
        for block, offset, (start, stop) in zip(
            self._blocks, self._block_offsets, bounds, strict=False
        ):
            block_indices = row_indices[start:stop] - offset
            x, y, weights = (array[start:stop] for array in buffer)
            block.x.copy_rows(block_indices, x)
            y[:] = block.y[block_indices]
            if block.weights is not None:
                weights[:] = block.weights[block_indices]
        return buffer


class _OnDiskRowStore:
    """Random access to a dataset too large for memory, which is parsed once to a temporary file."""

    def __init__(self, dataset: TableDataset, row_count: int, term_count: int) -> None:
        self._shape = row_count, term_count + 2
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
            for block in dataset:
                for rows in iter_row_chunks(block.x.shape):
                    chunk = block.take_rows(rows)
                    columns = [chunk.x.to_dense(), as_dense(chunk.y), chunk.get_weights()]
                    self._file.write(np.column_stack(columns).tobytes())
            self._file.flush()
        except OSError as error:
            raise DataError(
                "Shuffling needs {size:.1f} GB of temporary space ({reason}). Point TMPDIR at "
                "a larger disk, or use full-batch descent.",
                code="insufficient_temporary_space",
                size=row_count * (term_count + 2) * 8e-9,
                reason=error.strerror,
            ) from None

    def fetch_rows(self, row_indices: IndexArray) -> RowBuffer:
        """Return a copy of the rows at `row_indices`."""
        # A new mapping for each chunk releases the pages that the previous chunk touched.
        chunk_count = 1 + len(row_indices) // (32 * _CONTIGUOUS_RUN_LENGTH)
        chunks = [
            np.memmap(self._file, np.float64, "r", shape=self._shape).take(chunk_indices, axis=0)
            for chunk_indices in np.array_split(row_indices, chunk_count)
        ]
        rows = np.concatenate(chunks)
        return rows[:, :-2].copy(), rows[:, -2].copy(), rows[:, -1].copy()


@dataclass(eq=False)
class MinibatchRunner:
    """Shuffles `dataset` for each epoch, and runs the compiled kernel on its rows."""

    solution: TableSolution
    dataset: TableDataset
    objective: Objective
    batch_size: int

    def __post_init__(self) -> None:
        self._row_count = self.solution.stats.count
        term_count = len(self.solution.design.terms)
        self._row_store = (
            _InMemoryRowStore(self.dataset, term_count)
            if isinstance(self.dataset, InMemoryDataset)
            else _OnDiskRowStore(self.dataset, self._row_count, term_count)
        )
        batches_per_buffer = ceil(_BUFFER_CELLS / (term_count + 2) / self.batch_size)
        self._buffer_row_count = batches_per_buffer * self.batch_size
        self._mean_weight = self.solution.stats.weight / self._row_count
        # θ is recorded for figures after every step at first, then at increasing strides.
        parameter_count = len(self.objective.optimum)
        strides = [1, *(2 ** np.arange(24) | 1)]
        checkpoints_per_stride = int(np.clip(2**15 // parameter_count, 2, 256))
        self._checkpoint_steps = np.cumsum(np.repeat(strides, checkpoints_per_stride))
        self._checkpoint_thetas = np.empty((len(self._checkpoint_steps), parameter_count))

    @cached_property
    def excess_curvature_bound(self) -> float:
        """A bound on how far the curvature of one batch can exceed that of the whole loss."""
        scaling = self.solution.scaling

        def compute_max_row_curvature(start: int) -> float:
            stop = min(start + self._buffer_row_count, self._row_count)
            x, _, weights = self._fetch_rows(np.arange(start, stop))
            x -= scaling.x_shift
            squared_norms = np.square(x, out=x) @ scaling.x_divisor**-2.0 + scaling.intercept
            return float((squared_norms * weights).max())

        starts = range(0, self._row_count, self._buffer_row_count)
        max_row_curvature = max(map_in_order(compute_max_row_curvature, starts))
        return max_row_curvature / self.batch_size * (1 - (self.batch_size - 1) / self._row_count)

    def compute_hyperparameters(self, distance: float) -> Hyperparameters:
        """Return settings for SVRG from an initial θ that is about `distance` from the optimum."""
        rows_per_anchor = self._row_count
        if not self.objective.requires_data_pass:
            rows_per_anchor = min(self._buffer_row_count, self._row_count)
        return learning_rates.compute_svrg_hyperparameters(
            self.solution.options.update_rule,
            self.objective.curvature,
            self.excess_curvature_bound,
            ceil(rows_per_anchor / self.batch_size),
            distance,
            self.solution.options.momentum,
        )

    def iter_epochs(
        self,
        initial_theta: FloatArray,
        hyperparameters: Hyperparameters,
        is_variance_reduced: bool,
        scheduler: learning_rates.PlateauScheduler | None,
    ) -> Iterator[FloatArray]:
        """Yield θ after each epoch. The last is truncated to meet the `iterations` option."""
        solution, objective = self.solution, self.objective
        scaling = solution.scaling
        rule = UPDATE_RULES[solution.options.update_rule]
        max_steps = solution.options.iterations
        run_minibatches = compile_minibatch_kernel(rule.update, solution.loss.derivative)
        state = np.array([initial_theta, 0 * initial_theta, 0 * initial_theta])
        ridges = objective.penalty.ridge * (np.arange(len(initial_theta)) >= scaling.intercept)
        anchor, anchor_gradient = np.zeros((2, len(initial_theta)))
        multiplier = 1 / scaling.divisor
        lookahead = hyperparameters.momentum * rule.has_lookahead
        loss_parameter = solution.loss.rescale_units(scaling.y_divisor).parameter
        step = 0
        for buffers in self._iter_shuffled_epochs():
            for buffer_index, (x, y, weights) in enumerate(buffers):
                # Update the anchor for each buffer, or once an epoch if that costs a data pass.
                if is_variance_reduced and (buffer_index == 0 or not objective.requires_data_pass):
                    anchor = state[0].copy()
                    anchor_gradient = objective.compute_gradient(anchor) - ridges * anchor
                max_rows = len(y) if max_steps is None else (max_steps - step) * self.batch_size
                step = run_minibatches(
                    x[:max_rows],
                    y[:max_rows],
                    weights[:max_rows],
                    step,
                    anchor,
                    anchor_gradient,
                    is_variance_reduced,
                    scaling.shift,
                    multiplier,
                    self.batch_size,
                    state,
                    hyperparameters,
                    lookahead,
                    ridges,
                    loss_parameter,
                    self._checkpoint_steps,
                    self._checkpoint_thetas,
                )
            yield state[0].copy()
            if scheduler:
                hyperparameters = scheduler(state[0].copy(), hyperparameters)

    def get_checkpoints(self, history: History) -> Checkpoints:
        """Return the checkpoints that lie strictly within the epochs of `history`."""
        steps = self._checkpoint_steps
        mask = (steps < history.step[-1]) & ~np.isin(steps, history.step)
        return steps[mask], self._checkpoint_thetas[mask]

    def _iter_shuffled_epochs(self) -> Iterator[Iterator[RowBuffer]]:
        """Yield, for each epoch, shuffled buffers that together contain every row once."""
        row_count, buffer_row_count = self._row_count, self._buffer_row_count
        rng = np.random.default_rng(self.solution.options.seed)
        if row_count <= buffer_row_count:
            buffer = self._fetch_rows(np.arange(row_count))
            while True:
                yield iter([_permute_buffer(buffer, rng.permutation(row_count))])
        run_length = max(min(_CONTIGUOUS_RUN_LENGTH, buffer_row_count // 512), row_count >> 22, 1)
        full_run_count = row_count // run_length
        while True:
            run_order = np.append(rng.permutation(full_run_count), full_run_count)
            rotation = int(rng.integers(row_count))
            permutation = rng.permutation(buffer_row_count)
            build_buffer = partial(
                self._build_shuffled_buffer, run_length, run_order, rotation, permutation
            )
            yield map_in_order(build_buffer, range(0, row_count, buffer_row_count))

    def _build_shuffled_buffer(
        self,
        run_length: int,
        run_order: IndexArray,
        rotation: int,
        permutation: IndexArray,
        start: int,
    ) -> RowBuffer:
        """Return the buffer that begins `start` rows into an epoch, shuffled by `permutation`.

        The epoch reads runs of `run_length` consecutive rows in `run_order`. Rotating the row
        indices by `rotation` gives each epoch different runs.
        """
        stop = min(start + self._buffer_row_count, self._row_count)
        runs = run_order[start // run_length : ceil(stop / run_length)]
        row_indices = (runs[:, None] * run_length + np.arange(run_length)).ravel()
        row_indices = row_indices[start % run_length :][: stop - start] + rotation
        row_indices -= self._row_count * (row_indices >= self._row_count)
        buffer = self._fetch_rows(np.sort(row_indices))
        return _permute_buffer(buffer, permutation[permutation < len(row_indices)])

    def _fetch_rows(self, row_indices: IndexArray) -> RowBuffer:
        """Return the rows at `row_indices`, with their weights divided by the mean weight."""
        x, y, weights = self._row_store.fetch_rows(row_indices)
        weights /= self._mean_weight
        return x, y, weights


def _permute_buffer(buffer: RowBuffer, permutation: IndexArray) -> RowBuffer:
    """Return a reordered copy of `buffer`, so that the compiled loop reads memory sequentially.

    For a table of several buffers, this runs on a worker thread.
    """
    x, y, weights = (array.take(permutation, axis=0) for array in buffer)
    return x, y, weights
