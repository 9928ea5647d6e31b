"""What scikit-learn asks of an estimator. Its base class is not used, since that takes seconds to import."""

from copy import deepcopy
from dataclasses import fields
from typing import Any, Self

from koopmanrl.core.errors import InputError, unknown
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary
from koopmanrl.koopman_tensor.dictionaries.kinds import KINDS


class Estimator:
    """For a dataclass whose fields are its parameters, and whose `fit` replaces its two dictionaries by fitted ones."""

    _unfitted: tuple[Dictionary, Dictionary]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, and if `deep` those of the parts, such as `state_dictionary__order`."""
        own = {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]
        own["state_dictionary"], own["action_dictionary"] = self._unfitted
        nested = {f"{name}__{key}": value for name, part in own.items() for key, value in _params_of(part).items()}
        return own | nested if deep else own

    def set_params(self, **params: Any) -> Self:
        """Change some of those, and forget the fit."""
        own = self.get_params(deep=False)
        own |= {name: value for name, value in params.items() if name in own}
        for name in (name for name in params if name not in own):
            part, _, key = name.partition("__")
            if key not in _params_of(own.get(part)):
                raise InputError(unknown("parameter", name, list(self.get_params())))
            own[part] = _with_param(own[part], key, params[name])
        self.__dict__ = vars(type(self)(**own))
        return self

    def __sklearn_clone__(self) -> Self:
        return type(self)(**deepcopy(self.get_params(deep=False)))

    def __sklearn_is_fitted__(self) -> bool:
        return "K" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags

        return Tags("regressor", TargetTags(required=True, multi_output=True), regressor_tags=RegressorTags())


def _params_of(part: Any) -> dict[str, Any]:
    if type(part) in KINDS.values():
        return dict(part.stored_arguments())
    return dict(part.get_params()) if hasattr(part, "get_params") else {}


def _with_param(part: Any, key: str, value: Any) -> Any:
    if isinstance(part, Dictionary):
        return type(part)(**part.stored_arguments() | {key: value})
    return deepcopy(part).set_params(**{key: value})
