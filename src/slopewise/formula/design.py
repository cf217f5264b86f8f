"""The design of a model, which encodes a batch of rows as a matrix of terms."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import comb
from operator import mul
from typing import Any, cast

import numpy as np

from slopewise.formula.categorical_encoding import BlockEncoding, find_block_encodings
from slopewise.formula.levels import CategoryLevels, convert_labels_to_numbers
from slopewise.formula.response import Response
from slopewise.formula.terms import (
    LinearRelation,
    Term,
    count_indicator_factors,
    format_term_name,
    get_term_factors,
    iter_term_columns,
)
from slopewise.formula.terms.category import LevelIndicator
from slopewise.formula.terms.expressions import (
    Expression,
    LevelTest,
    count_undefined_values,
    evaluate_expression,
    find_column_names,
    find_level_tests,
    find_numeric_operands,
)
from slopewise.formula.terms.factor import UNSEEN_CODE, Factor, FactorInputs
from slopewise.formula.terms.match import LevelComparison
from slopewise.formula.terms.power import Power
from slopewise.io.batch import Batch
from slopewise.io.schema import Column, ColumnKind, Schema
from slopewise.linalg import double_double as dd
from slopewise.linalg.arrays import FloatArray, IndexArray, to_host
from slopewise.linalg.columnar import ColumnarMatrix
from slopewise.linalg.dense import DenseMatrix
from slopewise.linalg.design_matrix import DesignMatrix
lazy from slopewise.linalg.categorical import MAX_DENSE_INDICATORS, CategoricalMatrix
lazy from slopewise.linalg.sparse import SparseMatrix

_MAX_SPLIT_CELLS = 2**20
_PER_COLUMN_FIELDS = (
    "inputs",
    "levels",
    "spellings",
    "level_row_counts",
    "dropped_levels",
    "imputed_values",
)
"""The fields of `Design` that are mappings keyed by input column."""


@dataclass(frozen=True, kw_only=True)
class Design(Response, CategoryLevels):
    """A model's fitted terms and response, with all that is needed to encode any batch of rows."""

    terms: tuple[Term, ...]
    inputs: Mapping[str, ColumnKind]
    """The columns from which the terms and the offset are computed."""
    intercept: bool = True
    imputed_values: Mapping[str, float] = field(default_factory=dict)
    """The replacement for a missing value, by numeric column."""
    weights: str | None = None
    """The column of inverse variances."""
    polynomials: Mapping[str, int] = field(default_factory=dict)
    """The degree of each base, by name, whose powers were written as one term."""
    schema: Schema = field(default=Schema(), compare=False)
    """How the table was read. Not compared: resolving it further changes no earlier value."""
    absorbed: Mapping[str, ColumnKind] = field(default_factory=dict)
    """The columns whose levels have fixed effects, but no terms."""
    relations: tuple[LinearRelation, ...] = ()
    """The linear relations that a row must satisfy for its prediction to be estimable."""
    relation_design: Design | None = None
    """The design of the terms in `relations`. It may read columns that no retained term reads."""

    @cached_property
    def is_identity(self) -> bool:
        """Whether every term is an unmodified numeric column."""
        are_plain_columns = set(map(type, self.terms)) <= {str}
        return are_plain_columns and not (self.imputed_values or self.levels or self.offset)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each term, made unique with primes."""
        if self.is_identity:
            return cast(tuple[str, ...], self.terms)
        names: dict[str, None] = {}
        for name in map(format_term_name, self.terms):
            while name in names:
                name += "′"
            names[name] = None
        return tuple(names)

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """The distinct factors of the terms that are not plain columns."""
        product_terms = (term for term in self.terms if not isinstance(term, str))
        return tuple(dict.fromkeys(factor for term in product_terms for factor in term))

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """The inputs that have level indicators, so that an unseen level has no coefficient."""
        indicators = (factor for factor in self.factors if isinstance(factor, LevelIndicator))
        return tuple(dict.fromkeys(indicator.column for indicator in indicators))

    @property
    def required_columns(self) -> dict[str, ColumnKind]:
        """The columns that a prediction reads."""
        return {**self.inputs, **self.absorbed}

    def select_terms(self, indices: IndexArray) -> Design:
        """Return the design of the terms at `indices`, without the inputs that they do not use."""
        if len(indices) == len(self.terms) == len(self.inputs) and self.is_identity:
            return self
        terms = tuple(self.terms[index] for index in indices)
        used_columns = {column for term in terms for column in iter_term_columns(term)}
        used_columns.update(find_column_names(self.offset))

        def select_used_columns(by_column: Mapping[str, Any]) -> Any:
            return {name: value for name, value in by_column.items() if name in used_columns}

        changes = {name: select_used_columns(getattr(self, name)) for name in _PER_COLUMN_FIELDS}
        return replace(self, terms=terms, **changes)

    def split_batch(
        self, batch: Batch, *, will_copy: bool = False, can_use_codes: bool = True
    ) -> Iterator[Batch]:
        """Yield `batch` in slices whose design matrices take little memory.

        An identity design needs no memory, unless the caller `will_copy` a matrix view.
        `can_use_codes` says that indicators can be stored as one code per row.
        """
        column_count = min(len(self.terms) + 1, MAX_DENSE_INDICATORS if self._is_sparse else 1024)
        if can_use_codes and self._is_sparse and self.block_encodings and not self.absorbed:
            vector_count = len(self._unencoded_terms) + len(self.block_encodings)
            column_count = min(column_count, vector_count // 2 + 1)
        if self.is_identity:
            column_count = min(2 * column_count, 256)
        step = _MAX_SPLIT_CELLS // column_count
        if len(batch) <= step or (self.is_identity and not (will_copy and batch.is_matrix_view)):
            yield batch
            return
        for start in range(0, len(batch), step):
            yield batch.take_rows(slice(start, start + step))

    def build_matrix(self, batch: Batch) -> DesignMatrix:
        """Encode `batch` as a matrix of terms, in the storage that copies the least."""
        if self.is_identity:
            return batch.select_matrix(self.names)
        if categorical := self._build_categorical_matrix(batch):
            return categorical
        if self._is_sparse:
            return SparseMatrix.from_columns(self.iter_term_values(batch, self.terms), len(batch))
        if not batch.is_matrix_view:
            return ColumnarMatrix(self.iter_term_values(batch, self.terms), len(batch))
        matrix = np.empty((len(batch), len(self.terms)), order="F")
        indices: Iterable[int] = range(len(self.terms))
        columns = self.column_term_indices
        if len(columns) > 8:  # One gather is faster than many strided copies.
            matrix[:, list(columns.values())] = batch.select_matrix(list(columns)).to_dense()
            indices = sorted(set(indices) - set(columns.values()))
        terms = [self.terms[index] for index in indices]
        for index, values in zip(indices, self.iter_term_values(batch, terms), strict=True):
            matrix[:, index] = values
        return DenseMatrix(matrix)

    @cached_property
    def block_encodings(self) -> list[BlockEncoding]:
        """The groups of indicator terms that are stored as one code per row."""
        return find_block_encodings(self.terms, self.level_indices) if self.levels else []

    @cached_property
    def encoded_indices(self) -> IndexArray:
        """The indices of the terms in `block_encodings`."""
        indices = [encoding.term_indices for encoding in self.block_encodings]
        return np.concatenate([np.zeros(0, np.intp), *indices])

    @cached_property
    def _unencoded_terms(self) -> dict[int, Term]:
        """The terms that are in none of the `block_encodings`, by index."""
        encoded = set(self.encoded_indices.tolist())
        return {index: term for index, term in enumerate(self.terms) if index not in encoded}

    def _build_categorical_matrix(self, batch: Batch) -> CategoricalMatrix | None:
        """Encode `batch` with the `block_encodings`, or return None if they do not apply."""
        if not self.block_encodings:
            return None
        inputs = self._build_inputs(batch)
        if inputs.unseen:  # An averaged unseen level is non-zero in every indicator.
            return None
        values = _iter_term_values(inputs, self._unencoded_terms.values())
        vectors = dict(zip(self._unencoded_terms, values, strict=True))
        blocks = [encoding.build_block(inputs) for encoding in self.block_encodings]
        return CategoricalMatrix((len(batch), len(self.terms)), vectors, blocks)

    @cached_property
    def column_term_indices(self) -> dict[str, int]:
        """The index of each term that is an unmodified numeric column."""
        if self.imputed_values:
            return {}
        return {term: index for index, term in enumerate(self.terms) if isinstance(term, str)}

    def compute_rounding_errors(self, batch: Batch, matrix: FloatArray) -> FloatArray:
        """Return the exact terms of `batch` minus `matrix`, which holds them rounded to floats."""
        errors = np.zeros_like(matrix)
        inputs = self._build_inputs(batch)
        for index, term in enumerate(self.terms):
            pairs = (factor.compute_double_double(inputs) for factor in get_term_factors(term))
            high, low = reduce(dd.multiply_pairs, pairs)
            rounded = matrix[:, index]
            errors[:, index] = np.where(rounded == 0, 0, (high - rounded) + low)
        return errors

    def get_numeric_inputs(self, batch: Batch, *, filled: bool = True) -> Mapping[str, Any]:
        """Return the numeric inputs of `batch` on the host, with imputed values if `filled`."""
        numbers = {name: to_host(batch.numbers[name]) for name in self.numeric_inputs}
        for name in self.numeric_levels:
            numbers[name] = convert_labels_to_numbers(batch.labels[name])
        if filled:
            for name in self.imputed_values.keys() & numbers.keys():
                imputed_value = np.float64(self.imputed_values[name])
                numbers[name] = np.where(np.isfinite(numbers[name]), numbers[name], imputed_value)
        return numbers

    @cached_property
    def numeric_levels(self) -> set[str]:
        """The categorical columns that are also used as numbers, as in C(year) + state:year."""
        bases = (self.offset, *(getattr(factor, "base", None) for factor in self.factors))
        return self.levels.keys() & {name for base in bases for name in find_numeric_operands(base)}

    @cached_property
    def _level_tests(self) -> set[LevelTest]:
        """The level tests inside the terms' expressions, as in I(g == "a" & x > 0)."""
        bases = (getattr(factor, "base", None) for factor in self.factors)
        return {test for base in bases for test in find_level_tests(base)}

    @cached_property
    def numeric_inputs(self) -> tuple[str, ...]:
        return tuple(name for name, kind in self.inputs.items() if kind != "text")

    @cached_property
    def optional_inputs(self) -> tuple[str, ...]:
        """The columns that a prediction uses if they are present, but does not require."""
        names = list(self.relation_design.inputs) if self.relation_design else []
        if self.weights:
            names.append(self.weights)
        return tuple(name for name in names if name not in self.required_columns)

    def build_input_schema(self, names: Iterable[str]) -> Schema:
        """Return the schema of the columns `names` in new rows. Known levels are read verbatim."""
        columns = {}
        for name in names:
            design = self if name in self.required_columns else self.relation_design or self
            column = self.schema.columns.get(name) or Column(name)
            levels = (*design.levels.get(name, ()), *design.spellings.get(name, ()))
            columns[name] = column._replace(levels=(*levels, *column.levels)) if levels else column
        return self.schema._replace(columns=columns)

    @cached_property
    def relation_designs(self) -> list[Design]:
        """For each relation, the design of its terms."""
        if self.relation_design is None:
            return []
        term_indices = {term: index for index, term in enumerate(self.relation_design.terms)}
        designs = []
        for relation in self.relations:
            terms = [relation.term, *dict(relation.weighted_terms)]
            indices = np.array([term_indices[term] for term in terms])
            designs.append(self.relation_design.select_terms(indices))
        return designs

    def compute_response(self, batch: Batch) -> Any:
        """Return the transformed target of `batch`, minus any offset."""
        values = self.transform_target(batch)
        if self.offset is None:
            return values
        with np.errstate(all="ignore"):  # A non-finite response is reported after the pass.
            return to_host(values) - self.compute_offset(batch)

    def compute_offset(self, batch: Batch) -> Any:
        """Return the offset of each row of `batch`, or 0.0 if the design has none."""
        if self.offset is None:
            return 0.0
        with np.errstate(all="ignore"):
            return evaluate_expression(self.offset, self.get_numeric_inputs(batch))

    def count_undefined(self, batch: Batch) -> dict[str, int]:
        """Count the rows of `batch` in which each expression, such as log(x), is not finite."""
        counts: dict[str, int] = {}
        if not self.is_identity:
            inputs = self._build_inputs(batch)
            with np.errstate(all="ignore"):
                for factor in self.factors:
                    counts |= factor.count_undefined_rows(inputs)
                counts |= count_undefined_values(self.offset or 0.0, inputs.numbers)
        if self.transform or self.derived:
            name = replace(self, offset=None).response_name
            counts[name] = int((~np.isfinite(self.transform_target(batch))).sum())
        return {name: count for name, count in counts.items() if count}

    @cached_property
    def centered_powers(self) -> dict[Expression, dict[int, int]]:
        """For each centered base, the term index of each exponent."""
        if self.is_identity:
            return {}
        indices_by_base: dict[Expression, dict[int, int]] = {}
        for index, term in enumerate(self.terms):
            factor = get_term_factors(term)[0]
            if isinstance(factor, Power) and factor.center:
                indices_by_base.setdefault(factor.base, {})[factor.exponent] = index
        return indices_by_base

    def convert_to_raw_powers(
        self, parameters: Any, number_type: type = float, sign: int = -1
    ) -> Any:
        """Convert `parameters` for centered powers to those for raw powers, which users see.

        The first axis of `parameters` is the intercept and then the terms. `number_type` is the
        type in which the centers are expanded. A `sign` of 1 gives the inverse conversion.
        """
        raw = parameters.copy()
        for term_indices in self.centered_powers.values():
            linear_factor = cast(Power, get_term_factors(self.terms[term_indices[1]])[0])
            shift = sign * number_type(linear_factor.center)
            for exponent, index in term_indices.items():
                for lower_exponent in range(exponent):  # The binomial theorem.
                    weight = comb(exponent, lower_exponent) * shift ** (exponent - lower_exponent)
                    raw_index = term_indices[lower_exponent] + 1 if lower_exponent else 0
                    raw[raw_index] += weight * parameters[index + 1]
        return raw

    @cached_property
    def _is_sparse(self) -> bool:
        """Whether so many terms have an indicator that a dense matrix would be mostly zeros."""
        if not self.levels:
            return False
        indicator_term_count = sum(count_indicator_factors(term) > 0 for term in self.terms)
        return indicator_term_count > max(MAX_DENSE_INDICATORS, len(self.terms) // 2)

    def _build_inputs(self, batch: Batch) -> FactorInputs:
        """Collect the numbers, level codes and unseen levels from which factors are computed."""
        codes = {column: self.encode_levels(batch, column) for column in self.levels}
        unseen = {}
        for column in self.level_row_counts:
            unseen_mask = codes[column] == UNSEEN_CODE
            if unseen_mask.any():
                unseen[column] = unseen_mask, self.level_proportions[column]
        numbers: dict[Any, Any] = dict(self.get_numeric_inputs(batch))
        inputs = FactorInputs(numbers, codes, self.level_indices, unseen, {})
        for test in self._level_tests:
            numbers[test] = LevelComparison.from_test(test).compute_values(inputs)
        return inputs

    def iter_terms_and_response(self, batch: Batch) -> Iterator[Any]:
        """Yield the values in `batch` of each term and then of the response, on the host."""
        yield from self.iter_term_values(batch, self.terms)
        yield to_host(self.compute_response(batch))

    def iter_term_values(self, batch: Batch, terms: Iterable[Term]) -> Iterator[Any]:
        """Yield the values in `batch` of each of `terms`."""
        return _iter_term_values(self._build_inputs(batch), terms)


def _iter_term_values(inputs: FactorInputs, terms: Iterable[Term]) -> Iterator[Any]:
    """Yield the values of each of `terms`: a column of `inputs`, or the product of its factors."""
    for term in terms:
        if isinstance(term, str):
            yield inputs.numbers[term]
            continue
        with np.errstate(all="ignore"):
            values = reduce(mul, [factor.compute_values(inputs) for factor in term])
        yield values
