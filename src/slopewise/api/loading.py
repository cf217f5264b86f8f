"""The public function `load`."""

from slopewise.api.model import Model
from slopewise.errors import DataError
from slopewise.i18n import use_locale
from slopewise.io.output_files import PathLike
from slopewise.model import file
from slopewise.model.linear_model import LinearModel
from slopewise.options import Language, resolve_locale
lazy from slopewise.api.grouped import GroupedFit


def load(path: PathLike, *, lang: Language | None = None) -> Model | GroupedFit:
    """Load a saved model. The file is validated, and no code in it is run.

    Parameters
    ----------
    path : path
        A file that `Model.save`, `GroupedFit.save` or the `save` option wrote.
    lang : {"en", "zh"}, optional
        The language of the model's messages.

    Returns
    -------
    Model or GroupedFit
        Whichever was saved.

    Examples
    --------
    >>> import slopewise as sw
    >>> sw.fit([1, 2, 3], [3, 5, 7]).save("model.json")
    >>> sw.load("model.json").predict([4]).round(6)
    array([9.])
    """
    with use_locale(resolve_locale(lang)):
        model = file.load_model(path)
        return Model(model) if isinstance(model, LinearModel) else GroupedFit(model)


def load_single_model(path: PathLike) -> Model:
    """Load a saved `Model`. Raise `DataError` if `path` holds a `GroupedFit`."""
    if isinstance(model := load(path), Model):
        return model
    raise DataError(
        "{path!r} holds a model for each group or target, and this needs one model. Fit one, or in "
        "Python save one: load(path)[key].save(other_path).",
        code="single_model_expected",
        path=str(path),
    )
