"""Deriving a public function's signature from its configuration class."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from ideoscope.config.base import Config, merge_options

Parameter = inspect.Parameter


def accept_options[C: Config, Result](
    config_class: type[C], *positional_names: str, before_validation: Callable[[dict[str, Any]], None] = lambda _: None
) -> Callable[[Callable[[C], Result]], Callable[..., Result]]:
    """Let a function of one `config_class` object take that object, a TOML file as `config`, or its fields as keywords.

    `positional_names` may also be passed by position, and one that starts with * collects the rest.
    `before_validation` is called with the merged options, even if they are invalid.
    """
    signature = _build_signature(config_class, positional_names)
    positional = inspect.Signature([p for p in signature.parameters.values() if p.kind != Parameter.KEYWORD_ONLY])

    def decorate_function(function: Callable[[C], Result]) -> Callable[..., Result]:
        @wraps(function)
        def call_function(*arguments: Any, config: Any = None, **keywords: Any) -> Result:
            if config is None and len(arguments) == 1 and isinstance(arguments[0], Config):
                config, arguments = arguments[0], ()
            by_position = positional.bind_partial(*arguments).arguments
            if repeated := by_position.keys() & keywords.keys():
                raise TypeError(f"{function.__name__}() got multiple values for argument {min(repeated)!r}")
            options = keywords | by_position
            try:
                options = merge_options(config, options)
            finally:
                before_validation(options)
            return function(config_class.from_options(options))

        call_function.__signature__ = signature  # type: ignore[attr-defined]
        return call_function

    return decorate_function


def _build_signature(config_class: type[Config], positional_names: tuple[str, ...]) -> inspect.Signature:
    defaults = {
        name: None if field.is_required() else field.default for name, field in config_class.model_fields.items()
    }
    parameters = []
    for name in positional_names:
        default = defaults.pop(name.removeprefix("*"))
        if name.startswith("*"):
            parameters.append(Parameter(name[1:], Parameter.VAR_POSITIONAL))
        else:
            parameters.append(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default))
    for name, default in ({"config": None} | defaults).items():
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
    return inspect.Signature(parameters)
