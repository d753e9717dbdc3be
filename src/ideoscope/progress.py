"""Progress reporting on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich_progress
from rich.console import Console
from rich.text import Text

from ideoscope.errors import escape_control_codes

LOG_INTERVAL_SECONDS = 30  # between status lines, when the output is not a terminal


class Progress:
    """Shows one stage at a time on `display`: as a bar, or as periodic status lines if it is disabled."""

    def __init__(self, display: rich_progress.Progress) -> None:
        self._display = display
        self._task: rich_progress.Task | None = None
        self._logged_at = 0.0

    def start_stage(self, name: str, total: int | None = None, completed: int = 0) -> None:
        """Start stage `name` at `completed` of `total` answers. If it is the current stage, only update `total`."""
        name = escape_control_codes(name)
        if self._task and self._task.description == name:
            self._display.update(self._task.id, total=total)
            return
        if self._task:
            self._display.remove_task(self._task.id)
        self._display.add_task(name, total=total, completed=completed)
        self._task = self._display.tasks[-1]
        self._log_status()

    def advance_stage(self, answer_count: float) -> None:
        """Add `answer_count` to the current stage's completed answers."""
        if self._task:
            self._display.advance(self._task.id, answer_count)
            if self._display.get_time() - self._logged_at > LOG_INTERVAL_SECONDS:
                self._log_status()

    def print_note(self, message: str) -> None:
        """Print `message` as plain text, with control codes escaped."""
        self._display.console.print(Text(escape_control_codes(message)), soft_wrap=True)

    def _log_status(self) -> None:
        self._logged_at = self._display.get_time()
        if self._task and self._display.disable:
            self.print_note(f"{self._task.description} {_CountsColumn().render(self._task)}".strip())


class _CountsColumn(rich_progress.ProgressColumn):
    def render(self, task: rich_progress.Task) -> Text:
        parts = [f"{task.completed:,.0f} of {task.total:,.0f} answers"] if task.total else []
        if task.speed and task.time_remaining is not None:
            minutes, seconds = divmod(int(task.time_remaining), 60)
            parts += [f"{task.speed:,.1f} a second", f"{minutes}:{seconds:02d} left"]
        return Text(", ".join(parts))


@contextmanager
def show_progress(enabled: bool) -> Iterator[Progress]:
    """Yield a progress reporter, which prints nothing unless `enabled`."""
    console = Console(stderr=True, quiet=not enabled)
    columns = (
        rich_progress.SpinnerColumn(),
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(20),
        _CountsColumn(),
    )
    is_interactive = console.is_terminal or console.is_jupyter
    with rich_progress.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not (enabled and is_interactive),
        refresh_per_second=2,
        redirect_stdout=False,
    ) as display:
        yield Progress(display)
