"""Classes whose settings are keywords, with errors that help those who come from scikit-learn."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")

# What to write for scikit-learn's settings. Each entry names the setting that it relies on.
_INSTEAD = {
    "C": ("l2", "l2=1 / (C * rows)"),
    "alpha": ("l2", "l2 or l1; the manual's table gives the factor for each scikit-learn model"),
    "penalty": ("l2", "l2 and l1, which are the penalties' strengths; l2=0 is none"),
    "l1_ratio": ("l2", "l2 and l1, which are the penalties' strengths"),
    "max_iter": ("solver", "solver=fl.LBFGS(max_iter=...), or solver=fl.Adam(epochs=...)"),
    "tol": ("solver", "solver=fl.LBFGS(tol=...)"),
    "n_jobs": ("solver", "fl.set_num_threads(...); all cores are used by default"),
    "multi_class": ("class_weight", "nothing: more than two classes always get a softmax"),
    "epsilon": ("huber_delta", 'loss="huber", huber_delta=...'),
    "power": ("tweedie_power", 'loss="tweedie", tweedie_power=...'),
    **dict.fromkeys(
        ("lr", "learning_rate", "learning_rate_init", "eta0"), ("solver", "solver=fl.Adam(lr=...)")
    ),
    **dict.fromkeys(
        ("patience", "early_stopping", "n_iter_no_change", "validation_fraction"),
        ("solver", "solver=fl.Adam(patience=...)"),
    ),
    **{
        name: ("solver", f"solver=fl.SGD({name}=...)")
        for name in ("batch_size", "epochs", "momentum", "shuffle")
    },
}


def unknown_setting(owner: str, name: str, known: Iterable[str]) -> str:
    known = sorted(known)
    needed, advice = _INSTEAD.get(name, (None, None))
    if needed in known:
        return f"{owner} has no setting {name!r}. Use {advice}."
    close = "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, known, 1))
    return f"{owner} has no setting {name!r}.{close} Its settings are: {', '.join(known)}."


@dataclass_transform(kw_only_default=True, eq_default=False)
def keyword_settings(cls: type[T]) -> type[T]:
    """A dataclass whose own fields are keyword-only, and that names an unknown one."""
    cls = dataclass(kw_only=True, repr=False, eq=False)(cls)
    init = cls.__init__
    known = signature(init).parameters.keys() - {"self"}

    @wraps(init)
    def checked(self: T, *args: Any, **settings: Any) -> None:
        for name in sorted(settings.keys() - known):
            raise TypeError(unknown_setting(type(self).__name__, name, known))
        init(self, *args, **settings)

    cls.__init__ = checked  # type: ignore[assignment,method-assign]
    return cls
