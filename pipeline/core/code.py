"""The one digest of code. A stored result is reused only while the digest that it was made with holds.

A *subject* is a class, a function, a `module:Name` string, or any value that holds some, such as a config.
Nothing is imported here: a name is looked up on the import path and among the modules already loaded.
"""

import ast
import dis
import hashlib
import pickle
import re
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib import metadata
from importlib.machinery import all_suffixes
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from .files import files_digest

_LIBRARIES = ("box2d", "box2d-py", "gymnasium", "mujoco", "numpy", "torch")
_NOT_THE_USERS = {"replaylake", *_LIBRARIES, *sys.stdlib_module_names} - {"__main__"}
_NAME = re.compile(r"([A-Za-z_][\w.]*):([A-Za-z_][\w./-]*)")
_INSTALLED = {"site-packages", "dist-packages"}
# Python and pydantic derive these from the rest of a class, or they tell only where its text lay.
_DERIVED = re.compile(
    r"_abc_impl|__(doc|dict|weakref|firstlineno|signature|slotnames|pydantic_(?!fields).*)__"
)
_FIELDS: dict[type, tuple[str, ...]] = {
    CodeType: ("co_code", "co_consts", "co_names", "co_varnames", "co_exceptiontable"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    MethodType: ("__func__", "__self__"),
    property: ("fget", "fset"),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
}

_first_seen: dict[Path, str] = {}  # each file's digest when this process first read it
_loads: dict[int, tuple[object, str]] = {}  # a random name for each load of a module


def code_digest(*subjects: object) -> str:
    """Hash this package, the versions of its libraries, and the user's code behind `subjects`."""
    code = _UserCode(subjects)
    return _hash([package_digest(), *map(_version, _LIBRARIES), *code.stored, *code.loaded])


def plug_in_digest(*subjects: object) -> str:
    """Hash only the user's code behind `subjects`, wherever it lies. Return "" if there is none."""
    code = _UserCode(subjects)
    parts = code.stored + (code.loaded if code.in_memory else [])
    return _hash(parts) if parts else ""


def only_in_memory(*subjects: object) -> bool:
    """Tell whether some of the code cannot be imported by another process, as in a notebook."""
    return _UserCode(subjects).in_memory


def plug_in_names(values: Iterable[object]) -> list[str]:
    """Return those of the values that are `module:Name` strings."""
    return [value for value in values if isinstance(value, str) and _NAME.fullmatch(value)]


@cache
def package_digest() -> str:
    """Hash this package without its flows, which decide no result and lie elsewhere in a checkout."""
    root = Path(__file__).parents[1]
    sources = (path for path in root.rglob("*") if path.suffix in (".py", ".c", ".jinja", ".css"))
    return files_digest((path for path in sources if path.relative_to(root).parts[0] != "flows"), root)


class _UserCode:
    """Follows subjects to the files that they import, and to the objects that they refer to.

    The objects count too, because a class may have no file, or be older than its file.
    """

    def __init__(self, subjects: Iterable[object]) -> None:
        self.files: dict[str, str] = {}  # by module or installed package
        self.loaded: list[str] = []
        self.in_memory = False
        self._seen: dict[int, tuple[int, object]] = {}  # held, so that no later object takes an id
        self._own: set[str] = set()  # installed packages that a subject names, which are read file by file
        queue: list[tuple[Any, bool]] = [(subject, False) for subject in subjects]
        for value, has_file in queue:
            parts, has_file = self._parts(value, has_file)
            self.loaded.append(f"{type(value).__qualname__} {len(parts)}")
            queue += [(part, has_file) for part in parts]

    @property
    def stored(self) -> list[str]:
        return [f"{module} {digest}" for module, digest in sorted(self.files.items())]

    def _parts(self, value: Any, has_file: bool) -> tuple[Sequence[object], bool]:
        """Record a value, and return the values that it holds. `has_file` says that a file defines it."""
        if value is None or isinstance(value, int | float | complex | str | bytes | Path):
            self.loaded.append(repr(value))
            named = isinstance(value, str) and _NAME.fullmatch(value)
            return self._named(*named.groups()) if named else ((), has_file)
        if isinstance(value, tuple | frozenset | set):
            return (value if isinstance(value, tuple) else sorted(value, key=repr)), has_file
        if id(value) in self._seen:
            return [self._seen[id(value)][0]], has_file
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, type | FunctionType | ModuleType):
            return self._definition(value)
        if isinstance(value, list | dict):
            return list(value.items() if isinstance(value, dict) else value), has_file
        for kind, fields in _FIELDS.items():
            if isinstance(value, kind):
                return [getattr(value, field) for field in fields], has_file
        # Where a file made a library's object, its state may be a cache or a random stream.
        is_known = has_file and not self._is_users(str(type(value).__module__))
        return (type(value), None if is_known else _state(value, has_file)), has_file

    def _named(self, module: str, name: str) -> tuple[Sequence[object], bool]:
        self._own.add(module.partition(".")[0])
        self._read(module)
        if not self._is_users(module):
            return (), True
        return [getattr(sys.modules.get(module), name, None)], bool(_file_of(module))

    def _definition(self, value: Any) -> tuple[Sequence[object], bool]:
        module = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
        name = f"{module} {getattr(value, '__qualname__', '')}"
        self._read(module)
        if not self._is_users(module):
            return [name], True
        has_file = bool(_file_of(module))
        self.in_memory |= not has_file and not hasattr(value, "__path__")
        if isinstance(value, FunctionType):
            return [
                name,
                value.__code__,
                value.__defaults__,
                value.__kwdefaults__,
                *self._used(value),
            ], has_file
        if isinstance(value, ModuleType):
            return [name], has_file
        members = [item for item in vars(value).items() if not _DERIVED.fullmatch(item[0])]
        return [name, value.__bases__, *members], has_file

    def _used(self, function: FunctionType) -> Iterator[object]:
        """The globals and enclosed variables that a function reads, and what it reads of a user's modules."""
        codes = [function.__code__]
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            for instruction in dis.get_instructions(code):
                if instruction.opname == "IMPORT_NAME":
                    self._read(instruction.argval, code.co_names)
        names = list(dict.fromkeys(name for code in codes for name in code.co_names))
        scopes = [function.__globals__]
        for scope in scopes:
            for found in (scope[name] for name in names if name in scope and not name.startswith("__")):
                yield found
                is_users = isinstance(found, ModuleType) and self._is_users(found.__name__)
                if is_users and not any(vars(found) is other for other in scopes):
                    scopes.append(vars(found))
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                yield cell.cell_contents

    def _is_users(self, module: str) -> bool:
        top = module.partition(".")[0]
        if top in _NOT_THE_USERS:
            return False
        return top in self._own or not any(_INSTALLED & set(root.parts) for root in _roots(top))

    def _read(self, module: str, members: Iterable[str] = ()) -> None:
        """Record a module's file and all that it imports, or the release of the package that holds it."""
        top = module.partition(".")[0]
        if not self._is_users(module):
            if top not in _NOT_THE_USERS and top not in self.files:
                self.files[top] = _release(top)
            return
        for member in members:
            self._read(f"{module}.{member}")
        if f"{module}.py" in self.files or (path := _file_of(module)) is None:
            return
        self.files[f"{module}.py"] = digest = files_digest([path], path.parent)
        if _first_seen.setdefault(path, digest) != digest and module in sys.modules:
            # It was edited while this process ran, so what is loaded may be either version.
            spec = sys.modules[module].__spec__
            self.loaded.append(_loads.setdefault(id(spec), (spec, uuid.uuid4().hex))[1])
        self._read(module.rpartition(".")[0] or module)
        for imported, names in _imports(path, module):
            self._read(imported, names)


def _state(value: Any, has_file: bool) -> object:
    """What pickle would keep of an object. If that is unknown and no file defines it, nothing may match."""
    with suppress(Exception):  # a user's object may raise anything
        if hasattr(value, "detach"):  # a tensor's pickle holds its address
            value = value.detach().cpu().numpy()
        reduced = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        if isinstance(reduced, str):
            return reduced, getattr(value, "__wrapped__", None)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    return None if has_file else uuid.uuid4().hex


def _imports(path: Path, module: str) -> Iterator[tuple[str, list[str]]]:
    """Each module that a file imports or names as `module:Name`, with the members that it takes from it."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # an extension module, or a file whose own import will say so
        return
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, []) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                name = resolve_name("." * node.level + (node.module or ""), package)
                yield name, [alias.name for alias in node.names]
        elif isinstance(node, ast.Constant) and (named := _NAME.fullmatch(str(node.value))):
            yield named[1], []
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from ((name, []) for name in _importable(node, path, package))


def _importable(call: ast.Call, path: Path, package: str) -> list[str]:
    """A computed name may mean any module of this package, or any file beside this one."""
    first = call.args[0] if call.args else None
    if isinstance(first, ast.Constant) and not str(first.value).startswith("."):
        return [str(first.value)]
    if not package:
        return [file.stem for file in sorted(path.parent.glob("*.py"))]
    top = package.partition(".")[0]
    files = (file.relative_to(root) for root in _roots(top) for file in sorted(root.rglob("*.py")))
    return [".".join([top, *file.with_suffix("").parts]).removesuffix(".__init__") for file in files]


def _roots(top: str) -> list[Path]:
    """A top-level package's folders, or a top-level module's file."""
    with suppress(ImportError, ValueError):
        if top != "__main__" and (spec := find_spec(top)):
            places = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
            return [Path(place) for place in places]
    return []


def _file_of(module: str) -> Path | None:
    top, *rest = module.split(".")
    for place in (root.joinpath(*rest) for root in _roots(top)):
        files = (place, place / "__init__.py", *(Path(f"{place}{suffix}") for suffix in all_suffixes()))
        if found := next(filter(Path.is_file, files), None):
            return found
    return None


def _release(top: str) -> str:
    """The files that pip recorded for an installed package, and the versions of all that it requires."""
    names = [top] if _version(top) else sorted(set(_distributions().get(top, ())))
    records = [
        line
        for name in names
        for line in (metadata.distribution(name).read_text("RECORD") or "").splitlines()
        if line.startswith(top) and ".pyc," not in line and ".dist-info/" not in line
    ]
    for name in names:
        required = (metadata.requires(name) or ()) if _version(name) and name not in _LIBRARIES else ()
        needed = (re.split(r"[^\w.-]", line)[0].lower() for line in required if "extra ==" not in line)
        names += [each for each in dict.fromkeys(needed) if each not in names]
    return _hash([*sorted(records), *map(_version, names)])


_distributions = cache(metadata.packages_distributions)


@cache
def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return ""


def _hash(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:32]
