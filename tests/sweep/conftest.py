import pytest

from tests.sweep.studies import QUIET, SMALL, summary_of
from toolkit.cli.main import main


@pytest.fixture
def study(here, capsys):
    def study(line, name="s", status=0, base=f"{SMALL} {QUIET}"):
        first, *words = line.split()
        assert main([first, *base.split(), *words, f"hydra.sweep.dir={name}"]) == status
        study.out, study.err = capsys.readouterr()
        return summary_of(here / name) if status != 2 else study.err

    return study
