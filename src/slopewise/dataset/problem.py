"""The translation of a scan and its options into a numerical problem, and of its solution back."""

from dataclasses import dataclass
from functools import cached_property

from slopewise.dataset.row_filter import TableBlock
from slopewise.dataset.rows import StreamingDataset, TableDataset
from slopewise.dataset.scan import Scan
from slopewise.formula.design import Design
from slopewise.formula.estimability import (
    build_design_with_empty_cells,
    build_identified_design,
    find_baseline_term_indices,
    find_indicator_term_indices,
)
from slopewise.io.batch import Batch
from slopewise.linalg.arrays import IndexArray
from slopewise.linalg.dataset import InMemoryDataset
from slopewise.linalg.fold_grams import FoldGrams
from slopewise.linalg.gram import AffineBasis, DiagonalGram, GramStatistics
from slopewise.linalg.linear_predictor import LinearPredictor
from slopewise.linalg.scaling import Scaling
from slopewise.options import FitOptions
from slopewise.solvers import solve_problem
from slopewise.solvers.problem import Problem, Structure
from slopewise.solvers.solution import Solution, sum_residuals


@dataclass(frozen=True, eq=False)
class TableData:
    """The `TrainingData` of a table."""

    dataset: StreamingDataset
    sample: Batch
    row_count: int

    def compute_fold_grams(self, basis: AffineBasis | dict[int, AffineBasis]) -> FoldGrams:
        return self.dataset.compute_fold_grams(basis)

    def select_features(self, indices: IndexArray) -> TableData:
        dataset = self.dataset.with_design(self.dataset.design.select_terms(indices))
        return TableData(dataset, self.sample, self.row_count)

    def build_sample(self) -> TableBlock:
        return self.dataset.row_filter.build_block(self.sample)

    def cache_in_memory(self) -> TableDataset:
        if len(self.sample) == self.row_count:
            return InMemoryDataset([self.build_sample()])
        return self.dataset.cache_in_memory(self.row_count)


@dataclass(frozen=True, kw_only=True, eq=False)
class TableSolution(Solution):
    """A solution, with the options that defined it and the rows of its retained terms."""

    options: FitOptions
    dataset: StreamingDataset

    @property
    def design(self) -> Design:
        return self.dataset.design

    @cached_property
    def scaling(self) -> Scaling:
        return self.build_scaling(self.options.scale)

    def build_scaling(self, method: str) -> Scaling:
        return Scaling.from_statistics(
            self.stats, method, self.options.scale_target, self.intercept
        )

    def compute_rss(self, predictor: LinearPredictor) -> float:
        """Return the residual sum of squares of `predictor`.

        This takes a pass for a wide table, and where the terms of a weakly penalized fit cancel:
        its Gram matrix, which may not have been preconditioned, then has too few digits.
        """
        stats = self.stats
        do_terms_cancel = (
            any(self.penalty) and abs(predictor.slopes) @ stats.features.sd > 1e3 * stats.target.sd
        )
        if predictor is self.optimum and not do_terms_cancel:
            return self.rss
        if self.is_wide or do_terms_cancel:
            return sum_residuals(self.dataset, predictor, stats.target.sd)[1]
        return self.compute_gram_rss(predictor)


def solve_scan(scan: Scan, options: FitOptions) -> TableSolution:
    """Find the optimum of the scanned rows under the loss and penalty that `options` name."""
    design = scan.dataset.design
    structure = Structure(
        one_hot_indices=design.encoded_indices,
        indicator_indices=find_indicator_term_indices(design),
        baseline_indices=find_baseline_term_indices(design, scan.design_spec.baselines),
        is_residualized=scan.absorption is not None,
        has_centered_powers=bool(design.centered_powers),
        log_weight_sum=scan.row_counts.log_weight_sum,
    )
    problem = Problem(
        data=TableData(scan.dataset, scan.sample, scan.gram.count),
        gram=scan.gram,
        folds={k: gram for k, gram in scan.folds.items() if isinstance(gram, GramStatistics)},
        intercept=design.intercept,
        loss=options.build_loss(),
        penalty=options.penalty_spec,
        structure=structure,
    )
    solution = solve_problem(problem)
    dataset = scan.dataset.with_design(_build_retained_design(scan, options, solution))
    return TableSolution(**vars(solution), options=options, dataset=dataset)


def _build_retained_design(scan: Scan, options: FitOptions, solution: Solution) -> Design:
    """Return the design of the retained terms, with the relations that a new row must satisfy."""
    design, retained, gram = scan.dataset.design, solution.retained, solution.full_gram
    if isinstance(gram, DiagonalGram):
        return design.select_terms(retained)
    if options.is_regularized or solution.is_minimum_norm or scan.absorption:
        return build_design_with_empty_cells(design, retained, scan.get_raw_gram(gram))
    return build_identified_design(design, retained, solution.dependencies, gram)
