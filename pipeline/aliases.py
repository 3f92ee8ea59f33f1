"""Every old public spelling, so that programs and plug-ins written for an earlier release keep working.

An alias is one line in one of the tables. Each key is spelled from today's module path, except in
`MODULES`. Nothing is imported here: an alias is set up when its module is first imported.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

# "old.module": "new.module"
MODULES: dict[str, str] = {
    "continual.guards": "continual.hooks",
    "continual.lesson": "continual.context",
    "engine.actions": "engine.data.scalers",
    "engine.features": "engine.data.scalers",
    "engine.transition_sampler": "engine.data.batches",
    "engine.weighting": "engine.data.weighting",
    "engine.window_sampler": "engine.data.windows",
}

# "module:OldName": "NewName", or "other.module:Name" where it has left that module.
NAMES: dict[str, str] = {
    "continual.context:Lesson": "TaskContext",
    "continual.hooks:Guard": "Hooks",
    "continual.selectors.base:Seed": "SeedContext",
    "continual.state:State": "ContinualState",
    "learners.base:Needs": "LearnerNeeds",
    "transforms.stitch:Stitch": "Stitching",
}

# "module:Class.old_member": "new_member". A subclass may override a method under either name.
MEMBERS: dict[str, str] = {
    "continual.selectors.base:SeedContext.lesson": "context",
    "continual.selectors.base:Selector.lesson": "context",
    "continual.selectors.base:Selector.merit": "priority",
}

# "module:Class.method(old_keyword)" or "module:function(old_keyword)": "new_keyword"
KEYWORDS: dict[str, str] = {
    "continual.context:TaskContext.train(guard)": "hooks",
    "continual.selectors.base:Selector.__init__(lesson)": "context",
}

# "module:function(old_callback)": "module:Event". The callback hears those events during the call.
LISTENERS: dict[str, str] = {
    "continual.sequence:learn_sequence(on_log)": "engine.logs:Log",
    "learners.training:train_pack(on_log)": "engine.logs:Log",
}

_PREFIX = f"{__package__}."


class _Finder:
    """Answers for the old module paths, and adds its old names to each module that has some."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        short = name.removeprefix(_PREFIX)
        if short in MODULES:
            return ModuleSpec(name, _Loader(None))  # type: ignore[arg-type]
        if not any(key.startswith(f"{short}:") for key in NAMES | MEMBERS | KEYWORDS | LISTENERS):
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real  # None for an old module path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        short = module.__name__.removeprefix(_PREFIX)
        if self._real is None:
            sys.modules[module.__name__] = import_module(_PREFIX + MODULES[short])
            return
        self._real.exec_module(module)
        for old, new in _entries(KEYWORDS | LISTENERS, short):
            function, _, keyword = old.removesuffix(")").partition("(")
            owner, _, name = function.rpartition(".")
            holder = getattr(module, owner) if owner else module
            adapt = _with_old_callback if ":" in new else _with_old_keyword
            setattr(holder, name, adapt(getattr(holder, name), keyword, new))
        for old, new in _entries(MEMBERS, short):
            owner, member = old.split(".")
            _add_member(getattr(module, owner), member, new)
        names = dict(_entries(NAMES, short))
        vars(module).update({old: getattr(module, new) for old, new in names.items() if ":" not in new})
        if any(":" in new for new in names.values()):
            vars(module)["__getattr__"] = partial(_moved_name, module.__name__, names)


def _entries(table: dict[str, str], module: str) -> Iterator[tuple[str, str]]:
    return ((key.partition(":")[2], new) for key, new in table.items() if key.startswith(f"{module}:"))


def _moved_name(module: str, names: dict[str, str], name: str) -> Any:
    if name not in names:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, new = names[name].partition(":")
    return getattr(import_module(_PREFIX + home), new)


def _with_old_keyword(function: Callable[..., Any], old: str, new: str) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if old in keywords and new not in keywords:
            keywords[new] = keywords.pop(old)
        return function(*arguments, **keywords)

    return call


def _with_old_callback(function: Callable[..., Any], old: str, event: str) -> Callable[..., Any]:
    from .core.events import listening

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if (callback := keywords.pop(old, None)) is None:
            return function(*arguments, **keywords)
        with listening(callback, _moved_name("", {old: event}, old)):
            return function(*arguments, **keywords)

    return call


def _add_member(base: Any, old: str, new: str) -> None:
    if not isinstance(getattr(base, new, None), FunctionType):
        forward = property(lambda self: getattr(self, new), lambda self, value: setattr(self, new, value))
        setattr(base, old, forward)
        return

    def share(kind: type) -> None:
        """Put the nearest definition under both names, so that `super()` finds the right one by either."""
        nearest = next(vars(each) for each in kind.__mro__ if old in vars(each) or new in vars(each))
        for present, missing in ((old, new), (new, old)):
            if missing not in nearest:
                setattr(kind, missing, nearest[present])
                break

    def on_subclass(kind: type, /, **options: Any) -> None:
        if earlier:
            earlier.__func__(kind, **options)
        else:
            super(base, kind).__init_subclass__(**options)
        share(kind)

    earlier, existing = vars(base).get("__init_subclass__"), [base]
    base.__init_subclass__ = classmethod(on_subclass)
    for kind in existing:
        share(kind)
        existing += kind.__subclasses__()


sys.meta_path.insert(0, _Finder())
