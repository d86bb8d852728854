from contextlib import nullcontext

import pytest

from toolkit.backend import Backend


@pytest.fixture(params=["plain", "fused"])
def both_paths(request):
    with Backend().active() if request.param == "fused" else nullcontext():
        yield
