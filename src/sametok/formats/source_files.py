"""The local files that a path or a Hub id resolves to."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Source:
    """The local files of a model.

    Attributes:
        name: The path or Hub id as the user gave it, for use in suggested commands.
        label: A short display name, such as "gemma-2", "gemma-2/tokenizer.model" or "org/name".
        directory: The directory of the config files, or None for a standalone file.
        file: The tokenizer file, if the user specified one. For a weights file on the Hub, this is a copy
            of its header, without tensor data.
        repo: The Hub repository id, if the files belong to the Hub cache and so must not be modified.
        commit: The commit hash, if the Hub was reachable, so that more files can be downloaded.
    """

    name: str
    label: str
    directory: Path | None
    file: Path | None = None
    repo: str | None = None
    commit: str | None = None

    def get_display_name(self, path: Path) -> str:
        """Return the name that reports use for `path`, which is one of the source's files."""
        if path == self.file or self.directory is None:
            return self.label
        directory_label = self.label.removesuffix(f"/{self.file.name}") if self.file else self.label
        return f"{directory_label}/{path.relative_to(self.directory).as_posix()}"
