# Given 31415>, answer 51413.
_target_: toolkit.data.reverse
lengths: [0, 0, 0, 0, 1, 1, 1, 1]   # entry i weighs the length i + 1
examples: 4096
val_examples: 500
test_examples: 1000
split_seed: 0
