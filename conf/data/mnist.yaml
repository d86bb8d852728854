_target_: toolkit.data.mnist
path: null          # a folder with the four IDX files; null downloads them once
url: https://storage.googleapis.com/cvdf-datasets/mnist
val_fraction: 0.05  # of the training images; the published test set is the test split
split_seed: 0
scale_inputs: true
