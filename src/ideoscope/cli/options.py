"""Generating a command's arguments and options from the fields of its configuration class."""

import inspect
from typing import Annotated, Any, get_args, get_origin

import typer

from ideoscope.config.base import Config

CONFIG_HELP = "A TOML file with any of these options, by their Python names. The command line overrides it."


def build_signature(config_class: type[Config]) -> inspect.Signature:
    """Return the signature from which typer builds the command line of `config_class`.

    Every value reaches the configuration as text, or as None if it is absent, and is validated there.
    """
    annotations = {name: _build_annotation(config_class, name) for name in list_option_names(config_class)}
    annotations["config"] = Annotated[str | None, typer.Option(metavar="FILE", help=CONFIG_HELP)]
    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in annotations.items()
    ]
    return inspect.Signature(parameters)


def list_option_names(config_class: type[Config]) -> list[str]:
    """Return the fields of `config_class`: its own before the inherited ones."""
    own_names = inspect.get_annotations(config_class)
    return sorted(config_class.model_fields, key=lambda name: name not in own_names)


def format_help(config_class: type[Config], name: str) -> str:
    """Return the help text of the field `name` of `config_class`, with its default."""
    field = config_class.model_fields[name]
    text = config_class.get_option(name).help
    if field.is_required():
        return f"{text} Required."
    if field.default in (None, ()) or isinstance(field.default, bool):
        return text
    return f"{text} Default: {field.default}."


def is_switch(config_class: type[Config], name: str) -> bool:
    """Whether the field `name` of `config_class` is a Boolean, whose flag takes no value."""
    annotation = config_class.model_fields[name].annotation
    return bool in (annotation, *get_args(annotation))


def _build_annotation(config_class: type[Config], name: str) -> Any:
    option = config_class.get_option(name)
    flag = config_class.get_flag(name)
    settings: dict[str, Any] = {"help": format_help(config_class, name), "rich_help_panel": option.panel}
    if option.is_positional:
        argument = typer.Argument(metavar=option.metavar, **settings)
        if get_origin(config_class.model_fields[name].annotation) is tuple:
            return Annotated[list[str] | None, argument]
        return Annotated[str | None, argument]
    if is_switch(config_class, name):
        return Annotated[bool | None, typer.Option(f"{flag}/--no-{flag[2:]}", **settings)]
    return Annotated[str | None, typer.Option(flag, metavar=option.metavar, **settings)]
