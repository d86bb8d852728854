import pytest

from tests.data.tables.samples import noise

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("target", "columns"),
    [
        *((name, (name,)) for name in ("Mass [kg]", "a,b", "[x]", "Body Mass (g)", "données", "0")),
        *((text, ("a", "b")) for text in ("[a,b]", "[a, 'b']", "1,2")),
        ("x,Mass [kg]", ("x", "Mass [kg]")),
        ("-1", ("0",)),
    ],
)
def test_any_header_can_be_the_target_on_the_command_line(resolve, write, target, columns):
    rows = [",".join(map(str, noise(9, seed))) for seed in range(10)]
    write("t.csv", "\n".join(['x,a,b,Mass [kg],"a,b",[x],Body Mass (g),données,0', *rows]))
    settings = ("data=table", "data.path=t.csv", "data.cache=false", "tracking.enabled=false")
    assert resolve(*settings, f"data.target={target}").data.task.columns == columns
