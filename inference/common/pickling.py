"""Pickle a user's model or function for a worker: with the user's own code, and at any depth of graph."""

import contextlib
import io
import operator
import pickle
import pkgutil
import site
import sys
import sysconfig
import threading
from pathlib import Path
from typing import Any

import cloudpickle

from answerkey.inference.errors import BadInput

_registering = threading.Lock()  # cloudpickle has one registry for all threads
# PyMC keeps a distribution's methods in these registries, and not in its class.
_DISPATCHERS = (
    "pymc.logprob.abstract:_logprob", "pymc.logprob.abstract:_logcdf", "pymc.logprob.abstract:_logccdf",
    "pymc.logprob.abstract:_icdf", "pymc.distributions.distribution:_support_point",
    "pymc.distributions.shape_utils:_change_dist_size", "pymc.distributions.transforms:_default_transform",
)  # fmt: skip


def pickled(value: Any) -> bytes:
    """A pickle that includes the code of the user's own modules, since a worker may not be able to import them."""
    roots = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), *site.getsitepackages(), site.USER_SITE)
    own = [
        module
        for name, module in list(sys.modules.items())
        if (file := str(vars(module).get("__file__") if hasattr(module, "__dict__") else "")).endswith(".py")
        and name == module.__name__
        and name.partition(".")[0] not in ("answerkey", "__main__")
        and not any(root and Path(file).is_relative_to(root) for root in roots)
        and "site-packages" not in Path(file).parts
    ]
    try:
        with _registering, contextlib.ExitStack() as stack:
            for module in (x for x in own if x.__name__ not in cloudpickle.list_registry_pickle_by_value()):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            with contextlib.suppress(pickle.PicklingError, TypeError):  # a module may hold a lock or an open file
                return dumps(value)
        return dumps(value)
    except (pickle.PicklingError, TypeError, RecursionError) as error:
        raise BadInput(f"The model or function cannot be sent to a worker: {error}.") from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.copied: list[type] = []  # the classes that a worker cannot import, such as each CustomDist's own
        self._ordered: set[int] = set()  # the nodes of graphs that have their place in the stream

    def reducer_override(self, value: Any) -> Any:
        if hasattr(type(value), "get_parents") and id(value) not in self._ordered:
            return operator.getitem, (self._parents_first(value), -1)
        if type(value).__name__ == "FromFunctionOp":  # PyTensor would send only its name
            return object.__new__, (type(value),), vars(value)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.copied.append(value)
        return reduced

    def _parents_first(self, root: Any) -> list[Any]:
        """A node of PyTensor's or ours, after its ancestors. Left to itself, pickle would recurse through them."""
        self._ordered.add(id(root))
        nodes, stack = [], [(root, iter(root.get_parents()))]
        while stack:
            parent = next((x for x in stack[-1][1] if id(x) not in self._ordered), None)
            if parent is None:
                nodes.append(stack.pop()[0])
            else:
                self._ordered.add(id(parent))
                stack.append((parent, iter(parent.get_parents())))
        return nodes


def dumps(value: Any) -> bytes:
    """The value, and after it each method that PyMC has registered for a class that was copied."""
    pickler = _Pickler(stream := io.BytesIO())
    pickler.dump(value)
    for kind in pickler.copied:  # which may grow meanwhile
        for dispatcher in _DISPATCHERS:
            if method := pkgutil.resolve_name(dispatcher).registry.get(kind):
                pickler.dump((dispatcher, kind, method))
    return stream.getvalue()


def unpickled(data: bytes) -> Any:
    try:
        stream = io.BytesIO(data)
        unpickler = pickle.Unpickler(stream)
        value = unpickler.load()
        while stream.tell() < len(data):
            dispatcher, kind, method = unpickler.load()
            pkgutil.resolve_name(dispatcher).register(kind, method)
        return value
    except ImportError as error:
        raise BadInput(f"A worker cannot import {error.name}. Install it where the workers run.") from error
