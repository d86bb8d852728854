"""Someone else's run folder runs no code, and the user's own leaves no trace on `sys.path`."""

import sys
from contextlib import nullcontext

import pytest

import toolkit
from tests.runner.stopped import forge, run_until
from toolkit import UserError
from toolkit.config.trust import CodeAccess

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("section", "values"),
    [
        ("model", {"_target_": "own.loss"}),
        ("model", {"_target_": "toolkit.system.files.os.system", "command": "touch ran"}),
        ("model", {"_target_": "toolkit.nn.Sequential", "layers": [{"_target_": "own.loss"}]}),
        ("data", {"_target_": "toolkit.system.files.write_atomically"}),
        ("loss", {"_target_": "toolkit.losses.weighted_sum", "terms": {"planted": 1}}),
        ("scheduler", {"_target_": "own.loss"}),
    ],
)
def test_a_stored_config_runs_no_code_without_the_flag(write, says, here, section, values):
    folder = run_until(5)
    for place in (".", "run/code"):
        write(f"{place}/own.py", "import pathlib\npathlib.Path('ran').touch()")
    write("conf/loss/planted.yaml", "_target_: own.loss")
    forge(folder, lambda config: config.update({section: values}))
    commands = ["resume", "replay", *(["eval"] if section != "scheduler" else [])]
    for command in commands:
        assert "add --trust-code" in says(2, command, "run")
    if section == "model":
        with pytest.raises(UserError, match="not built in"):
            toolkit.load("run")
    assert not (here / "ran").exists()


def test_a_stored_run_puts_no_folder_on_the_import_path(says, here, monkeypatch):
    run_until(5)
    monkeypatch.chdir("run")
    says(0, "replay", ".")
    assert str(here / "run") not in sys.path


LATE = """
from toolkit import losses
def loss(outputs, targets, fails=False):
    if len(targets) == 64:  # In training, and not in the dry run.
        import neighbour
        assert not fails
    return losses.cross_entropy(outputs, targets)
"""


@pytest.mark.parametrize("fails", [False, True])
def test_own_code_imports_its_neighbours_in_training_and_the_path_is_restored(train, write, fails):
    write("own.py", LATE), write("neighbour.py", "")
    before = list(sys.path)
    with pytest.raises(AssertionError) if fails else nullcontext():
        train("loss._target_=own.loss", f"loss.fails={fails}", "backend.fused=false")
    assert ("neighbour" in sys.modules, sys.path) == (True, before)


def test_a_stored_runs_copy_of_its_code_is_used_and_leaves_the_path(says, write):
    own = write("own.py", "from toolkit.losses import cross_entropy as loss")
    run_until(5, "loss._target_=own.loss")
    own.unlink()
    del sys.modules["own"]
    before = list(sys.path)
    says(0, "resume", "run", "--trust-code")
    assert sys.modules.pop("own").__file__.endswith("run/code/own.py")
    assert sys.path == before


def test_the_outermost_scope_removes_what_scopes_added_and_nothing_else():
    before = list(sys.path)
    with CodeAccess(folders=("outer", before[0])).scope():
        with CodeAccess(folders=("inner",)).scope():
            sys.path.append("the user's")
        assert sys.path == [*before, "outer", "inner", "the user's"]
    assert sys.path == [*before, "the user's"]


def test_a_scope_inside_an_untrusted_one_is_untrusted():
    config = {"model": {"layers": [{"_target_": "own.layer"}]}}
    with (
        pytest.raises(UserError, match=r"not built in: own\.layer"),
        CodeAccess(trusted=False).scope(),
        CodeAccess().scope(config),
    ):
        pass
    with CodeAccess().scope(config):  # The refusal has ended with its scope.
        pass
