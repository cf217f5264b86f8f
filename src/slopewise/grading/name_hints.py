"""What a name suggests. A hint narrows the search, but gives no grade without matching numbers."""

import re
from functools import cache

# The first pattern that matches the whole name decides.
_VARIABLE_PATTERNS = {
    "predicted": r"\w*(pred\w*|hat)|预测值?",
    "x": r"(\w+_)?(xs?|features?|inputs?)(_\w+)?|特征",
    "y": r"(\w+_)?(ys?|targets?|labels?)(_\w+)?|标签",
    "rate": r"\w*(alpha|rate|step_?size)|(\w+_)?(lr|eta)(_\w+)?|[αη]|学习率|步长",
    "steps": r"\w*(iter|epoch|step)\w*|\w*[次步轮]数",
    "tolerance": r"\w*(tol|eps|threshold|precision)\w*",
    "batch_size": r"\w*batch\w*",
    "ridge": r"_?la?mb?d?a?_?|l2\w*|reg\w*|ridge|λ",
    "bias": r"(\w+_)?(b|bias|intercept|(theta|beta|[wb])_?0)(_\w*)?|截距|偏置",
    "theta": r"(\w+_)?(theta|w|weight|param|coef)\w*|θ|参数|权重",
}
# Every pattern that matches part of the name applies, unless `_UNRELATED_PATTERN` matches too.
_FUNCTION_PATTERNS = {
    "loss": r"cost|loss|mse|squared?_error|(compute|calc\w*)_error|objective|^j$|损失|代价",
    "gradient": r"grad|deriv|^d_?(j|loss|cost)|梯度",
    "descent": r"desc?ent|descend|(^|_)[bs]?gd($|_)|下降",
}
_UNRELATED_PATTERN = r"plot|draw|show|print|test|check|numeric|zero|mae|rmse|root|abs|huber|画"


@cache
def get_variable_hint(name: object) -> str | None:
    """Return the key of `_VARIABLE_PATTERNS` that `name` suggests, or None."""
    identifier = _to_snake_case(str(name))
    matches = (
        role for role, pattern in _VARIABLE_PATTERNS.items() if re.fullmatch(pattern, identifier)
    )
    return next(matches, None)


@cache
def get_function_hints(name: object) -> frozenset[str]:
    """Return the keys of `_FUNCTION_PATTERNS` that `name` suggests."""
    identifier = _to_snake_case(str(name))
    if re.search(_UNRELATED_PATTERN, identifier):
        return frozenset()
    hints = {kind for kind, pattern in _FUNCTION_PATTERNS.items() if re.search(pattern, identifier)}
    return frozenset({"descent"} if "descent" in hints else hints)


def _to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
