"""Tables whose partitions are read on Dask workers, so that only results are transferred."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import batched
from typing import Any

lazy from distributed import Client

from slopewise.concurrency.context import ContextBoundFunction
from slopewise.errors import DataError
from slopewise.io.batch import Batch
from slopewise.io.table import ColumnTypes, PartitionReader, Table, TableWrapper

try:
    from dask import delayed as delayed
except ImportError:
    raise DataError(
        'A cluster needs Dask: pip install "dask[complete]"', code="missing_dependency"
    ) from None

_MERGE_FAN_IN = 8

type PartitionVisitor[T] = Callable[[int, Iterator[Batch]], T]
"""Computes a result from a partition's index and its batches."""
type ResultMerger[T] = Callable[[T, T], T]


class DistributedTable(Table):
    """A table whose partitions are reduced on Dask workers."""

    is_distributed = True
    scheduler: str | None
    """The scheduler's address, or None for Dask's default scheduler."""

    @abstractmethod
    def build_tasks(self, column_types: ColumnTypes, visit: Any) -> list[Any]:
        """Return one task per partition, which calls the `PartitionVisitor` `visit` on it.

        The same task reads the partition, so that no rows are transferred between tasks.
        """

    def reduce_partitions[T](
        self, column_types: ColumnTypes, function: PartitionVisitor[T], merge: ResultMerger[T]
    ) -> Any:
        tasks = self.build_tasks(column_types, broadcast_function(function))
        delayed_merge = broadcast_function(merge)
        while len(tasks) > 1:
            groups = batched(tasks, _MERGE_FAN_IN, strict=False)
            tasks = [delayed(_merge_results)(delayed_merge, *group) for group in groups]
        return self.compute_task(tasks[0])

    def compute_task(self, task: Any) -> Any:
        """Return the result of `task`. Raise `DataError` if the cluster is unreachable or empty."""
        if self.scheduler is None:
            return task.compute()
        try:
            client = Client(self.scheduler, set_as_default=False, timeout=10)
        except OSError, ValueError:
            raise DataError(
                "Cannot connect to a Dask scheduler at {address}. Check the address, or start one "
                "with: dask scheduler",
                code="scheduler_unreachable",
                address=self.scheduler,
            ) from None
        with client:
            try:
                client.wait_for_workers(1, timeout=60)
            except TimeoutError:
                raise DataError(
                    "The cluster has no workers. Start one: {command}",
                    code="no_workers",
                    command=f"dask worker {self.scheduler}",
                ) from None
            return client.compute(task, sync=True)


class DistributedFileTable(TableWrapper, DistributedTable):
    """A table of files that every worker can read at the same paths."""

    def __init__(self, table: Table, scheduler: str) -> None:
        super().__init__(table)
        self.scheduler = scheduler

    def wrap_table(self, inner: Table) -> Table:
        return DistributedFileTable(inner, str(self.scheduler))

    def build_tasks(self, column_types: ColumnTypes, visit: Any) -> list[Any]:
        return [
            delayed(_visit_partition)(visit, index, ContextBoundFunction(read_partition))
            for index, read_partition in enumerate(self.list_partitions(column_types))
        ]

    def reduce_partitions[T](
        self, column_types: ColumnTypes, function: PartitionVisitor[T], merge: ResultMerger[T]
    ) -> Any:
        with self.wrap_schema_changes():
            return super().reduce_partitions(column_types, function, merge)


def broadcast_function(function: Callable[..., Any]) -> Any:
    """Wrap `function` as one opaque task, so that Dask sends it once however many tasks use it."""
    return delayed(ContextBoundFunction(function), traverse=False)


def _visit_partition[T](visit: PartitionVisitor[T], index: int, read: PartitionReader) -> T:
    return visit(index, read())


def _merge_results[T](merge: ResultMerger[T], *results: T) -> T:
    # `merge` may mutate its arguments, and Dask reruns a task whose result is lost with a worker.
    return reduce(merge, copy.deepcopy(results))
