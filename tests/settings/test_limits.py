import pytest

from tests.runner.stopped import run_until

pytestmark = pytest.mark.usefixtures("here")

LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(40))
FILES = [
    (LAUGHS, "stand for more than 100,000 values"),
    ("a: &a [*a]", "stand for more than 100,000 values"),
    ("seed: " + "[" * 3000 + "]" * 3000, "nested"),
    ("".join(" " * k + "a:\n" for k in range(3000)), "nested more than 100 levels"),
    ("seed: " + "{a: " * 99 + "}" * 99, "nested"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("text", "said"), FILES, ids=range(len(FILES)))
def test_yaml_without_bounds_is_refused_wherever_it_is(says, write, text, said):
    write("experiments/own.yaml", text)
    write("more/experiment/other.yaml", text)
    assert said in says(2, "experiment=own")
    assert said in says(2, "--config-dir", "more", "experiment=other")


def test_an_edited_config_of_a_run_is_bounded_too(says):
    run_until(5).config.write_text(f"format: 1\n{LAUGHS}")
    assert "stand for more than 100,000 values" in says(2, "resume", "run")


def test_ordinary_aliases_work(resolve, write):
    write("experiments/own.yaml", "trainer: {log_every: &n 7, eval_every: *n}")
    assert resolve("experiment=own").config["trainer"]["eval_every"] == 7


@pytest.mark.slow
@pytest.mark.parametrize("depth", [60, 99, 3000])
@pytest.mark.parametrize("command", [[], ["-m"], ["tune"]])
def test_a_deep_override_is_refused(says, depth, command):
    for line in (
        "seed=" + "[" * depth + "]" * depth,
        "model.hidden=" + "{a:" * depth + "1" + "}" * depth,
        "model.hidden=" + "int(" * depth + "interval(1,2)" + ")" * depth,
        "model" + ".a" * depth + "=1",
        "seed=" + "${" * depth + "a" + "}" * depth,
    ):
        said = says(2, *command, "tracking.enabled=false", line)
        assert depth < 3000 or "nested more than 100 levels" in said
