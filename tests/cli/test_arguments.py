import pytest

from tests.runner.small import QUIET
from toolkit.cli.arguments import parser_of
from toolkit.cli.main import COMMANDS, main


@pytest.mark.parametrize("name", [each for each in COMMANDS if each != "train"])
def test_help_describes_every_argument_and_keeps_examples_whole(here, monkeypatch, capsys, name):
    monkeypatch.setenv("COLUMNS", "60")
    with pytest.raises(SystemExit, match="0"):
        main(["help", name])
    said, parser = capsys.readouterr().out, parser_of(name)
    assert said.startswith(f"usage: toolkit {name}")
    assert all(each.help or each.choices for each in parser._actions)
    assert (parser.epilog or "").rpartition("\n")[2] in said


@pytest.mark.slow
@pytest.mark.parametrize("line", ["gradcheck --elements 0", f"lr-find --steps 40 {QUIET}"])
def test_every_command_that_composes_takes_a_config_dir(write, capsys, line):
    write("elsewhere/model/small.yaml", "_target_: toolkit.nn.MLP\nhidden: [3]")
    main([*line.split(), "model=small", "backend.fused=false", "--config-dir", "elsewhere"])
    assert "235 parameters" in capsys.readouterr().out
