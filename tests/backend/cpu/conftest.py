import os
import subprocess
import sys

import pytest

SCRIPT = """
import resource, signal, sys
import numpy as np
from toolkit.backend.cpu import jobs
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
if most := int(sys.argv[1]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
twice = jobs.generated("def twice(x, part, parts):\\n    x[0] += x[0]\\n", "twice", "float32")
arrays = [np.array([eval(x)]) for x in sys.argv[2:]]
for x in arrays:
    twice(1, x)
print(*(x[0] for x in arrays), "compiled" if "numba" in sys.modules else "loaded")
"""


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def run_kernel(cache):
    """A process that doubles numbers by a kernel, and says whether it had to compile that."""

    def run_kernel(numbers=("21", "1.25"), most_bytes=0):
        command = [sys.executable, "-c", SCRIPT, str(most_bytes), *numbers]
        environment = os.environ | {"TOOLKIT_CACHE_DIR": str(cache)}
        return subprocess.run(command, capture_output=True, text=True, env=environment, check=True)

    return run_kernel
