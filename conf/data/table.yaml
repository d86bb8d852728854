# A table: CSV and its relatives, Parquet, a workbook, JSON Lines, ARFF or LIBSVM. null is detected.
_target_: toolkit.data.table
path: ???
target: ???         # a column's name or number, or a list of them
task: null          # classification or regression

drop: []            # columns to leave out
keep: []            # columns to use, though they look like ids or free text
numeric: []         # columns to take as numbers; any word in them is missing
categorical: []     # columns to take as categories
dates: []           # columns to take as dates
text: []            # columns to take as free text, by their words
max_levels: 100     # a model that embeds categories raises it to 10,000
one_hot: null       # false gives each category's code; null does so for a model that embeds them
case_sensitive: false
scale_inputs: true
scaling: standard   # or robust or quantile, for outliers and skew
scale_target: true
target_transform: null  # log or log1p, for a skewed target

delimiter: null     # one character, tab or space
encoding: null
sheet: null
header: null
skip_rows: null     # lines above the header
footer_rows: null
decimal: null       # . or ,
day_first: null
missing: []         # more marks for a missing value
not_missing: []     # marks that are values here, such as NA for Namibia

val_path: null
test_path: null
split: null         # random, stratified, group or time; null stratifies classes
split_by: null      # the column with the groups or the times
val_fraction: 0.15
test_fraction: 0.15
folds: null
fold: null
test_folds: null
test_fold: null
split_seed: 0
sample_weight: null # a column of weights, in proportion to which training rows are sampled
cache: true
