"""The import paths of the first release that lead to modules which have moved since."""

import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Pickles name the module of a public class, configs may name that of a stage, and tests/released
# imports the others.
_MOVED = {
    **{
        f"toolkit.optim.{name}": f"toolkit.optim.stages.{name}"
        for name in ("adaptive", "averaging", "basic", "matrices")
    },
    "toolkit.runner.api": "toolkit.api.run",
    "toolkit.runner.sequential": "toolkit.build.sections.sequential",
    "toolkit.runner.stages": "toolkit.build.sections.stages",
    "toolkit.runner.trained": "toolkit.inference.model",
    "toolkit.tracking.folder": "toolkit.storage.folders",
    "toolkit.tracking.journal": "toolkit.storage.journal",
}


class MovedModuleFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook that gives the new module for an old path. It is asked last."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, module = name.rpartition(".")
        new = f"toolkit.cli.commands.{module}" if package == "toolkit.cli" else _MOVED.get(name)
        exists = new and importlib.util.find_spec(new)
        return ModuleSpec(name, self, loader_state=new) if exists else None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)
