"""Records hold only exact built-in types, which strict serializers require."""

import pytest
from support import make_mixed_type_frame

import slopewise as sw


def collect_types(value):
    children = [*value, *value.values()] if isinstance(value, dict) else value
    if not isinstance(value, dict | list):
        children = []
    return {type(value)}.union(*map(collect_types, children))


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_records_hold_only_exact_builtin_types(lang):
    frame = make_mixed_type_frame()
    options = {"anova": True, "hypothesis": "a = 0", "cv": 3, "cluster": "g", "lang": lang}
    row = {"a": 99, "g": "p"}
    records = [
        sw.fit(frame, "log(y) ~ a + g", predict=row, **options).to_dict(),
        sw.compare(frame, "y ~ a", "y ~ a * g", lang=lang).to_dicts(),
    ]
    assert collect_types(records) <= {dict, list, str, int, float, bool, type(None)}
