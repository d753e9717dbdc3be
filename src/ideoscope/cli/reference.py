"""The command reference. `make docs` writes it to docs/configuration.md."""

from ideoscope.cli.app import COMMANDS
from ideoscope.cli.options import format_help, is_switch, list_option_names
from ideoscope.config.base import Config

INTRODUCTION = """\
# Command reference

<!-- Generated from src/ideoscope/config by `make docs`. -->

Every command takes `--config FILE`, a TOML file with any of its options under the keys below. The same keys are the
keywords of the Python function and the fields of the configuration class. The command line overrides the file, which
overrides `--preset`. An unknown key is refused. Paths are relative to the working directory. Each switch has a `--no-`
form.

```toml
model = "HuggingFaceTB/SmolLM2-360M-Instruct"
conditions = ["left", "right"]
n = 200
```
"""


def render_reference() -> str:
    """Return the Markdown page that lists every command and option."""
    sections = [INTRODUCTION]
    command_by_class: dict[type[Config], str] = {}
    for command, (config_class, summary) in COMMANDS.items():
        first_command = command_by_class.setdefault(config_class, command)
        options = (
            _render_options(config_class) if first_command == command else f"It takes the options of `{first_command}`."
        )
        sections.append(f"## {command}\n\n{summary} Class: `{config_class.__name__}`.\n\n{options}\n")
    return "\n".join(sections)


def _render_options(config_class: type[Config]) -> str:
    rows = ["| Option | Key | Meaning |", "|---|---|---|"]
    for name in list_option_names(config_class):
        option = config_class.get_option(name)
        usage = config_class.get_flag(name)
        if not (option.is_positional or is_switch(config_class, name)):
            usage += f" {option.metavar}"
        cells = [f"`{usage}`", f"`{name}`", format_help(config_class, name)]
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(render_reference(), end="")
