"""The advice that applies a `Respecification`: a higher degree, added terms or a new formula."""

from typing import Any

from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Remedy
from slopewise.diagnostics.formula_editing import FormulaEditor
from slopewise.diagnostics.respecification import Respecification
from slopewise.formula.parser import parse_formula
from slopewise.i18n import _
from slopewise.options import FitOptions, format_flag
from slopewise.shell import format_argument
from slopewise.text import format_list, join_sentences

_MIN_ROWS_PER_POWER = 5
_MAX_UNCURVED_INPUTS = 2
_TERM_OPTION_DEFAULTS = {"degree": 1, "hypothesis": None, "init": None}
"""The options that depend on the terms, which a new formula resets."""
_CODE_BY_CHANGE = {
    "log": "log_transform",
    "power": "add_powers",
    "spline": "add_spline",
    "interaction": "add_interaction",
    "group_curve": "add_interaction",
    "jump": "add_jump",
    "transform": "change_transform",
    "linear": "add_main_effect",
    "category": "use_category",
}


def suggest_changes(context: AssessmentContext, respecification: Respecification) -> Remedy | None:
    """Return the simplest way to apply `respecification` that the options and the table allow."""
    return context.find_compatible_remedy(*_list_remedies(context, respecification))


def _list_remedies(context: AssessmentContext, respecification: Respecification) -> list[Remedy]:
    """Return the ways to apply `respecification`, the simplest first."""
    options, design, changes = context.options, context.design, respecification.changes
    kinds: list[str] = [change.kind for change in changes]
    if respecification.transform:
        kinds.insert(0, "log" if respecification.transform == "log" else "transform")
    if "intercept" in kinds:
        return [suggest_intercept(context)]
    remedies = []
    if set(kinds) == {"power"} and not (options.formula or options.init):
        degree = max(max(change.sizes) for change in changes)
        # The option raises every numeric column, and powers that are not needed cost accuracy.
        input_count, row_count = len(design.numeric_inputs), context.result.row_totals.used
        is_affordable = _MIN_ROWS_PER_POWER * degree * input_count <= row_count
        if is_affordable and input_count - len(changes) <= _MAX_UNCURVED_INPUTS:
            remedies.append(_suggest_degree(degree))

    editor = _create_editor(context)
    formula = editor.build_formula(respecification)
    only_adds_terms = set(kinds) <= {"linear", "power", "interaction", "jump"}
    if options.formula and only_adds_terms and not options.init:
        terms = " + ".join(map(editor.format_added_terms, changes))
        advice = _("Add {term} to the formula.", code="add_to_formula", term=terms)
        return [Remedy(advice, {"formula": formula})]
    return [*remedies, _suggest_formula(options, formula, _CODE_BY_CHANGE[kinds[0]])]


def suggest_intercept(context: AssessmentContext) -> Remedy:
    """Return the advice to add an intercept, whether an option or the formula removed it."""
    changes: dict[str, object] = {"no_intercept": False}
    if formula := context.options.formula:
        table = context.result.table
        if not parse_formula(
            formula, table, context.design.target, table.column_names
        ).has_intercept:
            formula = _create_editor(context).add_intercept()
        changes["formula"] = formula
    return Remedy(_("Fit it with an intercept.", code="add_intercept"), changes)


def _create_editor(context: AssessmentContext) -> FormulaEditor:
    result = context.result
    return FormulaEditor(context.options, result.scan.dataset.design, result.table.column_names)


def combine_remedies(
    context: AssessmentContext, changes: dict[str, Any], code: str | None
) -> Remedy:
    """Return the advice to make the option `changes` of several remedies at once."""
    options = context.options
    if formula := changes.get("formula"):
        remedy = _suggest_formula(options, formula, code)
    else:
        remedy = _suggest_degree(changes["degree"])
    if options.no_intercept and not changes.get("no_intercept", True):
        return Remedy(join_sentences([suggest_intercept(context).text, remedy.text]), changes)
    return remedy


def _suggest_degree(degree: int) -> Remedy:
    advice = _("Try --degree {degree}.", code="raise_degree", degree=degree)
    return Remedy(advice, {"degree": degree})


def _suggest_formula(options: FitOptions, formula: str, code: str | None) -> Remedy:
    """Return the advice to fit `formula`, in place of any `options` that it would conflict with."""
    argument = format_argument(formula)
    replaced_options: dict[str, Any] = {"features": None}
    replaced_flags = ["-x"] * bool(options.features)
    for name, default in _TERM_OPTION_DEFAULTS.items():
        if (getattr(options, name) or None) != default:
            replaced_options[name] = default
            replaced_flags.append(format_flag(name))
    if replaced_flags:
        advice = _(
            "Try --formula {formula} in place of {flags}.",
            code=code,
            formula=argument,
            flags=format_list(replaced_flags),
        )
    else:
        advice = _("Try --formula {formula}.", code=code, formula=argument)
    return Remedy(advice, {"formula": formula, **replaced_options})
