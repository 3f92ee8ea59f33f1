"""From what the user typed (files, folders, globs, archives) to the sources of one format."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from ..core.errors import ConfigError, DataError
from . import readers
from .base import Notes, Source
from .containers import archives, hdf5
from .containers.nested import holds_arrays
from .errors import ExpansionLimit, MalformedError, errors_at
from .roles import natural

MAX_WRAPPERS = 4  # archives within archives

_BINARY_SUFFIXES = (".h5", ".hdf5", ".hdf", ".npz", ".zip")


def expand(pattern: str, root: Path) -> list[Source]:
    """Return the files and folders that a path or glob names. A relative one starts at `root`."""
    if (path := root / Path(pattern).expanduser()).exists():
        return [Source(path, Path(pattern).as_posix())]
    matches = glob.glob(str(Path(pattern).expanduser()), root_dir=root, recursive=True)  # noqa: PTH207
    if not matches:
        raise ConfigError(f"There is no file or folder {pattern!r}.")
    return [Source(root / match, Path(match).as_posix()) for match in sorted(matches, key=natural)]


def find(
    given: Sequence[Source], formats: Sequence[str], scratch: Path, notes: Notes, has_spec: bool = False
) -> tuple[str, list[Source]]:
    """Search folders and archives, unpacked under `scratch`. Return the one format found, and its sources."""
    search = _Search(formats, scratch, has_spec)
    for source in given:
        if not search.visit(source, is_named=True):
            raise DataError(f"{source.name} holds no file in {_any_of(formats)}.")
    if has_spec and readers.LOG in search.found:  # logs often lie beside a policy's weights
        search.skipped += [
            each.name for name, found in search.found.items() if name != readers.LOG for each in found
        ]
        search.found = {readers.LOG: search.found[readers.LOG]}
    if len(search.found) > 1:
        examples = ", ".join(f"{sources[0].name} is {name}" for name, sources in search.found.items())
        raise DataError(f"One import reads one format, but {examples}. Choose one with --format.")
    if search.skipped:
        notes.count("files of other kinds skipped", len(search.skipped))
        notes.say(f"Skipped: {', '.join(search.skipped[:10])}{', ...' if search.skipped[10:] else '.'}")
    return next(iter(search.found.items()))


@dataclass
class _Search:
    formats: Sequence[str]
    scratch: Path
    has_spec: bool
    found: dict[str, list[Source]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    visited: dict[Path, bool] = field(default_factory=dict)  # globs overlap, and links can form loops
    unpacking: list[ExpansionLimit] = field(default_factory=list)  # one entry per archive being searched

    def visit(self, source: Source, is_named: bool) -> bool:
        """Whether it holds data. A file that the user named has to, and one in a folder need not."""
        if (path := source.path.resolve()) not in self.visited:
            self.visited[path] = False
            with errors_at(source.name):
                self.visited[path] = self._visit(source, is_named)
        return self.visited[path]

    def _visit(self, source: Source, is_named: bool) -> bool:
        if not (source.is_folder or source.path.is_file()):
            raise MalformedError("it is not a regular file. Save a pipe's output to a file first.")
        if archives.is_archive(source):
            return self._unpack(source, is_named)
        _check_signature(source)
        if name := self._format_of(source, is_named):
            self.found.setdefault(name, []).append(source)
            return True
        if source.is_folder:
            return sum(self.visit(member, is_named=False) for member in _members(source)) > 0
        self.skipped.append(source.name)
        return False

    def _format_of(self, source: Source, is_named: bool) -> str | None:
        name = readers.detect(source, readers.candidates(None))
        if name in self.formats or source.is_folder:
            return name if name in self.formats else None
        from .readers.log import is_table  # it imports the lake, which takes a while

        # Where the names do not say, the reader of this kind of file explains best what is missing.
        is_arrays = holds_arrays(source) and (is_named or self.has_spec)
        if is_arrays and readers.ARRAYS in self.formats and name in (None, "d4rl"):
            return readers.ARRAYS
        if readers.LOG in self.formats and not is_arrays:
            is_meant = self.has_spec or len(self.formats) == 1
            if (is_named and (is_meant or (not name and is_table(source)))) or (
                is_meant and readers.detect(source, [readers.LOG])
            ):
                return readers.LOG
        if is_named:
            hint = f"It looks like {name}." if name else _what_it_holds(source)
            raise DataError(f"{source.name} is not in {_any_of(self.formats)}. {hint}")
        return None

    def _unpack(self, source: Source, is_named: bool) -> bool:
        if len(self.unpacking) == MAX_WRAPPERS:
            raise MalformedError(f"archives are nested deeper than the limit of {MAX_WRAPPERS}.")
        # An inner archive spends the outermost one's limit.
        self.unpacking.append(
            self.unpacking[0] if self.unpacking else ExpansionLimit(source.path.stat().st_size)
        )
        content = archives.unpack(source, Path(mkdtemp(dir=self.scratch)), self.unpacking[0])
        holds_data = self.visit(Source(content, source.name), is_named)
        self.unpacking.pop()
        return holds_data


def _members(folder: Source) -> Iterator[Source]:
    for path in sorted(folder.path.iterdir(), key=lambda path: natural(path.name)):
        if not path.name.startswith((".", "__MACOSX", "~$")):
            yield Source(path, f"{folder.name}/{path.name}".removeprefix("./"))


def _check_signature(source: Source) -> None:
    start = source.first_bytes(64)
    if start.startswith(b"version https://git-lfs"):
        raise MalformedError("it is a Git LFS pointer, not the data. Fetch the data with `git lfs pull`.")
    is_text = not source.is_folder and start.isascii() and b"\0" not in start
    if is_text and (suffix := source.path.suffix.lower()) in _BINARY_SUFFIXES:
        raise MalformedError(f"it is not the {suffix} file that its name says. {_what_it_holds(source)}")


def _what_it_holds(source: Source) -> str:
    if not (start := source.first_bytes(8)):
        return "It is empty."
    if start.startswith(b"\x89HDF"):
        with hdf5.open_file(source.path) as root:
            return f"It is HDF5 with the keys {list(root)[:12]}."
    if names := archives.zip_names(source):
        return f"It holds {sorted(names)[:12]}."
    return f"It starts with {start!r}."


def _any_of(formats: Sequence[str]) -> str:
    if len(formats) > 10:
        return "any of the formats that can be read"
    return f"the format {formats[0]}" if len(formats) == 1 else f"any of the formats {', '.join(formats)}"
