import pytest

from toolkit.cli.main import main


@pytest.fixture
def says(capsys):
    def says(status, *arguments):
        capsys.readouterr()
        assert main(arguments) == status
        return "".join(capsys.readouterr())

    return says
