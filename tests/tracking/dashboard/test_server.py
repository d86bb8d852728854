import os

import pytest

from toolkit.tracking.dashboard import serve
from toolkit.tracking.store import Store

pytestmark = pytest.mark.slow


def test_the_server_ends_though_its_group_may_not_be_signalled(here, monkeypatch):
    def as_on_macos(group, number):
        raise PermissionError

    (project := here / "why%20so?").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setattr(os, "killpg", as_on_macos)
    with serve(Store.named(None), 0) as (_, server):
        assert server.poll() is None
    assert server.poll() is not None
    assert list(here.iterdir()) == [project]
