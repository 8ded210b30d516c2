"""A module that loads lazily, as jax does under ArviZ, must be whole before threads look into it."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor

from answerkey.inference.common.tasks import finish_imports


def test_threads_never_see_half_a_module(tmp_path, monkeypatch):
    for name, source in {"broken": "raise ImportError", "slow": "import time\ntime.sleep(0.1)\nArray = 1"}.items():
        (path := tmp_path / f"{name}.py").write_text(source)
        spec = importlib.util.spec_from_file_location(name, path)
        spec.loader = importlib.util.LazyLoader(spec.loader)
        monkeypatch.setitem(sys.modules, name, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[name])
    finish_imports()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: sys.modules["slow"].Array, range(4))) == [1] * 4
