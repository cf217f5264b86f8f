"""A model for each group or for each target, which holds no rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from slopewise.formula.design import Design
from slopewise.formula.levels import CategoryLevels
from slopewise.formula.terms import iter_term_columns
from slopewise.i18n import _
from slopewise.linalg.arrays import IndexArray
from slopewise.losses.base import Loss
from slopewise.model.covariance import NoCovariance
from slopewise.model.grouped.keys import GroupKeys
from slopewise.model.grouped.stack import ModelStack
from slopewise.model.linear_model import FitStatistics, LinearModel
from slopewise.text import format_list, join_sentences, quote_text

type Layouts = tuple[tuple[str, ...], ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedModel:
    """Each index of `keys` is in exactly one of `stack`, `models` and `errors`."""

    keys: GroupKeys
    template: LinearModel
    """What the models share: the design of all rows, the loss and the layouts."""
    row_counts: IndexArray
    """The number of usable rows of each key."""
    stack: ModelStack | None = None
    """The models that were solved together."""
    models: Mapping[int, LinearModel] = field(default_factory=dict)
    """The models that were fitted separately."""
    errors: Mapping[int, str] = field(default_factory=dict)
    """The reason why each of the other keys has no model."""
    is_by_target: bool = False
    """Whether the keys are targets, so that every model predicts every row."""
    layouts: Layouts = ()
    """The column orders of rows without names, which include the columns of the groups."""
    notes: tuple[str, ...] = ()
    """Sentences on how the table was read, and on the rows and columns that were left out."""

    @cached_property
    def stack_entries(self) -> IndexArray:
        """The entry in `stack` of each key, or −1. A last element maps the index −1 to −1."""
        entries = np.full(len(self.keys) + 1, -1)
        if self.stack is not None:
            entries[self.stack.key_indices] = np.arange(len(self.stack))
        return entries

    @cached_property
    def fitted_indices(self) -> IndexArray:
        """The indices of the keys that have a model."""
        return np.delete(np.arange(len(self.keys)), list(self.errors))

    @cached_property
    def input_model(self) -> LinearModel:
        """The template, extended to read every column that a prediction needs."""
        design = self.template.design
        label_kinds = dict(design.absorbed)
        columns = dict(design.schema.columns)
        for model in self.models.values():
            label_kinds |= model.design.absorbed
        for name in label_kinds.keys() & columns.keys():
            schemas = (model.build_input_schema([name]) for model in self.models.values())
            levels = {level for schema in schemas for level in schema.columns[name].levels}
            columns[name] = columns[name]._replace(levels=tuple(levels))
        for column in () if self.is_by_target else self.keys.columns:
            label_kinds[column.name] = column.kind
            if column.name in columns and column.levels.dtype.kind == "O":
                levels = {*column.levels.tolist(), *column.spellings}
                columns[column.name] = columns[column.name]._replace(levels=tuple(levels))
        schema = design.schema._replace(columns=columns)
        return replace(
            self.template,
            design=replace(design, absorbed=label_kinds, schema=schema),
            layouts=self.layouts or self.template.layouts,
        )

    def build_model(self, index: int) -> LinearModel:
        """Return the model of the key at `index`, which is not in `errors`."""
        if index in self.models:
            return self.models[index]
        assert self.stack is not None
        template = self.template
        if self.is_by_target:
            design = replace(template.design, target=self.keys.columns[0].levels[index])
            template = replace(template, design=design)
        return self.stack.build_model(int(self.stack_entries[index]), template)

    def find_other_baselines(self, column: str) -> list[int]:
        """Return the indices of the models in which `column` lacks the template's baseline."""
        baseline = self.template.design.levels[column][:1]
        indices = [
            index
            for index, model in self.models.items()
            if model.design.levels.get(column, ())[:1] != baseline
        ]
        if self.stack is not None and column in self.stack.level_counts:
            indices += self.stack.key_indices[self.stack.level_counts[column][:, 0] == 0].tolist()
        return indices

    def describe_differences(self) -> dict[int, str]:
        """Return, by index, a note for each model that lacks a level, a term or a covariance."""
        notes = {
            index: self._describe_model(model, model.design) for index, model in self.models.items()
        }
        if (stack := self.stack) is not None:
            masks = [stack.retained, stack.degrees_of_freedom > 0]
            patterns = np.column_stack([*masks, *(c > 0 for c in stack.level_counts.values())])
            notes_by_pattern: dict[bytes, str] = {}
            for entry in np.flatnonzero(~patterns.all(axis=1)).tolist():
                index, pattern = int(stack.key_indices[entry]), patterns[entry].tobytes()
                if pattern not in notes_by_pattern:
                    levels = stack.restrict_levels(entry, self.template.design)
                    notes_by_pattern[pattern] = self._describe_model(
                        self.build_model(index), levels
                    )
                notes[index] = notes_by_pattern[pattern]
        return {index: notes[index] for index in sorted(notes) if notes[index]}

    def _describe_model(self, model: LinearModel, categories: CategoryLevels) -> str:
        """Describe what `model` lacks of the template. Its rows had these `categories`."""
        shared, design = self.template.design, model.design
        sentences: list[str] = []
        incomplete_columns = set()
        for name in shared.categories:
            if categories.levels.get(name, shared.levels[name]) != shared.levels[name]:
                sentences += _describe_absent_levels(name, shared, categories.levels[name])
                incomplete_columns.add(name)
        dropped_names = [
            name
            for name, term in zip(shared.names, shared.terms, strict=True)
            if name not in design.names and incomplete_columns.isdisjoint(iter_term_columns(term))
        ]
        # Terms with other names were learned from the model's own rows, as intervals may be.
        if dropped_names and set(design.names) <= set(shared.names):
            sentences.append(
                _(
                    "There is no coefficient for {names}: constant, or a combination of other "
                    "terms, in these rows.",
                    code="terms_dropped_in_group",
                    names=format_list(dropped_names, 4),
                )
            )
        covariance = model.covariance_estimate
        if isinstance(covariance, NoCovariance) and covariance.reason not in self._shared_reasons:
            reason = covariance.describe_reason()
            sentences.append(_("It has no standard errors: {reason}.", reason=reason))
        return join_sentences(sentences)

    @property
    def _shared_reasons(self) -> tuple[str, ...]:
        """The reasons for having no covariance that follow from the options, and not the rows."""
        return "penalised", "constrained", self.template.loss.name


def build_template(
    design: Design,
    loss: Loss,
    layouts: Layouts,
    row_count: int,
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> LinearModel:
    """Return the `GroupedModel.template` of `design`: a valid model, whose parameters are zero.

    `ranges` are those of all rows. Only a model for each target flags extrapolation by them.
    """
    zeros = np.zeros(len(design.terms) + 1)
    return LinearModel(
        design=design,
        parameters=zeros,
        coefficients=zeros,
        ranges=ranges or dict.fromkeys(design.numeric_inputs, (0.0, 0.0)),
        layouts=layouts,
        statistics=FitStatistics(row_count, 0, 0.0, 0.0, design.intercept),
        covariance_estimate=NoCovariance("saturated"),
        loss=loss,
    )


def _describe_absent_levels(name: str, shared: Design, levels: tuple[str, ...]) -> Iterable[str]:
    """Yield sentences on the levels of the column `name` that `shared` has, but not `levels`."""
    if absent_levels := [level for level in shared.levels[name] if level not in levels]:
        yield _(
            "These rows lack {levels} in {name}.",
            code="levels_absent_in_group",
            levels=format_list(map(quote_text, absent_levels), 4),
            name=quote_text(name),
        )
        if levels and shared.levels[name][0] in absent_levels:
            yield _("The baseline is {level} instead.", level=quote_text(levels[0]))
