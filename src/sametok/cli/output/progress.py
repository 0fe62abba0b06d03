"""A progress display on standard error for long operations."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.filesize import decimal
from rich.progress_bar import ProgressBar
from rich.status import Status
from rich.table import Table
from rich.text import Text

from sametok.core.escape import escape_text


@dataclass(frozen=True)
class ProgressDisplay:
    """One status line. Updates have no effect if `status` is None."""

    status: Status | None

    def show_step(self, description: str) -> None:
        """Show the `description` of the current step."""
        if self.status is not None:
            self.status.update(Text(escape_text(description), no_wrap=True, overflow="ellipsis"))

    def show_copy_progress(self, copied_bytes: int, total_bytes: int) -> None:
        """Show a progress bar for a file copy."""
        self.show_byte_progress("writing", copied_bytes, total_bytes)

    def show_byte_progress(self, label: str, completed_bytes: int, total_bytes: int) -> None:
        """Show a progress bar after `label`."""
        if self.status is not None:
            bar = ProgressBar(total_bytes, completed_bytes, width=40)
            grid = Table.grid(padding=(0, 1))
            grid.add_row(label, bar, f"{decimal(completed_bytes)} of {decimal(total_bytes)}")
            self.status.update(grid)


@contextmanager
def open_progress_display() -> Iterator[ProgressDisplay]:
    """Yield a display that is visible only if standard error is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield ProgressDisplay(None)
        return
    with console.status("starting", spinner="line") as status:
        yield ProgressDisplay(status)
