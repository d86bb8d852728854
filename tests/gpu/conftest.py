"""Tests run on the real CuPy: over a real GPU with `-m gpu`, and otherwise over the substitute.

The choice holds for the whole process, since the substitute cannot be unloaded. `-m gpu` selects
the tests that take `gpu` and not `substitute`.
"""

import pytest

from tests.gpu import substitute as substitute_package
from tests.gpu.libraries import forget_kernels
from toolkit.backend.cuda import runtime


def wants_real_gpu(config):
    return config.option.markexpr == "gpu"


def pytest_ignore_collect(collection_path, config):
    """Collect all of this folder. A file that needs Hydra skips itself where that is missing."""
    return False if wants_real_gpu(config) and collection_path.match("test_*.py") else None


def pytest_itemcollected(item):
    if wants_real_gpu(item.config) and {"gpu", "substitute"} & {*item.fixturenames} == {"gpu"}:
        item.add_marker("gpu")


@pytest.fixture
def substitute():
    """The substitute's package, installed, for a test that needs what only it can do."""
    substitute_package.install()
    return substitute_package


@pytest.fixture
def gpu(request):
    """CuPy, with a device to run on."""
    if not wants_real_gpu(request.config):
        return substitute_package.install()
    runtime.count_gpus()  # This says why there is none.
    return runtime.import_cupy()


@pytest.fixture
def fresh():
    """For a test that plants a fault: no earlier self-check counts, and none of its own stays."""
    forget_kernels()
    yield
    forget_kernels()
