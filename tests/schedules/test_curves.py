import math

import pytest

from toolkit import UserError, schedules

QUARTER = (1 + math.sqrt(0.5)) / 2
RAMP = schedules.warmup_linear(0, 4, 4)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("constant", (3,), {0: 3, 10**9: 3}),
        ("exponential_decay", (8, 2, 0.25), {0: 8, 1: 4, 2: 2, 10**9: 0}),
        ("exponential_decay", (1, 1, 2), {3: 8, 5000: math.inf}),
        ("polynomial_decay", (9, 1, 2, 4), {0: 9, 2: 3, 4: 1, 9: 1}),
        ("cosine_decay", (2, 4), {0: 2, 1: 2 * QUARTER, 2: 1, 4: 0, 6: 0}),
        ("cosine_decay", (2, 4, 0.5), {2: 1.5, 4: 1, 8: 1}),
        ("piecewise_constant", (2, {5: 0.1, 3: 0.5}), {0: 2, 2: 2, 3: 0.5, 4: 0.5, 5: 0.1}),
        ("warmup_linear", (1, 3, 4), {0: 1, 1: 1.5, 4: 3, 99: 3}),
        ("warmup_linear", (1, 3, 0), {0: 3}),
        ("warmup_half_cosine", (0, 1, 4), {0: 0, 1: 1 - QUARTER, 2: 0.5, 4: 1, 7: 1}),
        ("join", ([RAMP, RAMP, RAMP], [3, 5]), {2: 2, 3: 0, 4: 1, 5: 0, 8: 3}),
        ("join", ([RAMP], []), {2: 2}),
        ("warmup_cosine", (0, 4, 2, 6, 2), {0: 0, 1: 2, 2: 4, 4: 3, 6: 2, 9: 2}),
        ("warmup_stable_decay", (0, 4, 2, 3, 4), {1: 2, 2: 4, 5: 4, 6: 3, 9: 0, 20: 0}),
        ("step_decay", (1, 3), {2: 1, 3: 0.1, 5: 0.1, 6: 0.01}),
        ("multi_step", (8, [2, 4, 4], 0.5), {1: 8, 2: 4, 3: 4, 4: 1}),
        ("multi_step", (1, [1] * 400, 10), {0: 1, 1: math.inf}),
        ("cosine_restarts", (2, 2), {0: 2, 1: 1, 2: 2, 10**12 + 1: 1}),
        ("cosine_restarts", (2, 2, 2), {2: 2, 4: 1, 6: 2, 10: 1, 14: 2}),
        ("one_cycle", (10, 8, 0.2, 4, 2), {0: 2, 1: 5, 2: 8, 6: 4.5, 10: 1, 15: 1}),
        ("one_cycle", (10, 8, 0), {0: 8}),
        ("cyclic", (1, 5, 2, 4), {0: 1, 1: 3, 2: 5, 3: 4, 6: 1, 8: 5}),
        ("cyclic", (1, 5, 2, None, "triangular2"), {2: 5, 6: 3, 10: 2, 10**9 + 2: 1}),
    ],
)
def test_values_are_as_calculated_by_hand(name, args, expected):
    schedule = getattr(schedules, name)(*args)
    assert {step: schedule(step) for step in expected} == pytest.approx(expected, rel=1e-14)


def test_stepped_exponential_decay_holds_each_value_for_a_period():
    schedule = schedules.exponential_decay(8, 2, 0.25, staircase=True)
    assert [schedule(step) for step in range(5)] == [8, 8, 2, 2, 0.5]


def test_inverse_sqrt_halves_at_four_times_the_warmup():
    schedule = schedules.inverse_sqrt(8, 4)
    assert [schedule(step) for step in (0, 1, 4, 16, 64)] == [0, 2, 8, 4, 2]


def test_per_epoch_holds_each_value_for_an_epoch():
    schedule = schedules.per_epoch(RAMP, 3)
    assert [schedule(step) for step in range(7)] == [0, 0, 0, 1, 1, 1, 2]


def test_a_schedule_does_not_follow_later_edits_to_its_lists():
    parts, steps = [RAMP, RAMP], [2]
    joined, stepped = schedules.join(parts, steps), schedules.multi_step(1, steps, 0.5)
    parts[1], steps[0] = None, 9
    assert (joined(3), stepped(3)) == (1, 0.5)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("constant", (math.nan,), "value: expected a finite number"),
        ("exponential_decay", (1, 0, 0.5), "transition_steps: expected a number above 0"),
        ("exponential_decay", (1, 5, -0.5), "decay_rate: expected"),
        ("polynomial_decay", (1, 0, 0, 5), "power: expected"),
        ("cosine_decay", (1, 0), "decay_steps: expected a whole number of at least 1, got 0"),
        ("cosine_decay", (1, 2.5), "decay_steps: expected a whole number"),
        ("piecewise_constant", (1, {-1: 0.5}), "boundaries_and_values: expected"),
        ("piecewise_constant", (1, {3: math.nan}), "boundaries_and_values: expected"),
        ("warmup_linear", (0, 1, -1), "warmup_steps: expected"),
        ("join", ([RAMP, RAMP], []), "boundaries: 2 schedules need 1 boundaries, got 0"),
        ("join", ([RAMP] * 3, [5, 2]), r"boundaries: expected numbers that rise.*\[5, 2\]"),
        ("join", ([RAMP, 0.1], [5]), "schedules: expected a schedule.*0.1"),
        ("warmup_cosine", (0, 1, 5, 5), "warmup_steps: a warm-up of 5 steps leaves none"),
        ("multi_step", (1, [-1]), "milestones: expected"),
        ("multi_step", (1, [math.nan]), "milestones: expected"),
        ("cosine_restarts", (1, 5, 0), "period_factor: expected"),
        ("one_cycle", (10, 1, 1.5), "pct_start: expected"),
        ("cyclic", (0, 1, 2, 0), "step_size_down: expected"),
        ("cyclic", (0, 1, 2, 2, "triangle"), "mode: .*Did you mean 'triangular'"),
        ("inverse_sqrt", (1, 0), "warmup_steps: expected"),
        ("per_epoch", (RAMP, 0), "steps_per_epoch: expected"),
        ("per_epoch", (0.1, 5), "schedule: expected a schedule"),
        ("plateau", (1, "lowest"), "mode: expected one of min, max"),
        ("plateau", (1, "min", 1.0), "factor: expected"),
    ],
)
def test_bad_settings_are_refused_by_name(name, args, message):
    with pytest.raises(UserError, match=f"^{message}"):
        getattr(schedules, name)(*args)
