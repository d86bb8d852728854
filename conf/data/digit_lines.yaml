# Handwritten digits side by side, for CTC.
_target_: toolkit.data.digit_lines
min_digits: 2
max_digits: 6
max_gap: 2
examples: 2048
val_examples: 500
test_examples: 1000
split_seed: 0
