# A CSV file with a header.
_target_: toolkit.data.table
path: ???
target: ???
drop: []            # columns to leave out
categorical: []     # columns to take as categories, though they hold numbers
task: null          # classification or regression; null guesses
delimiter: null
decimal: null
val_fraction: 0.15
test_fraction: 0.15
split_seed: 0
scale_inputs: true
scale_target: true
