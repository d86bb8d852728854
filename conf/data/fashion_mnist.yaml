_target_: toolkit.data.fashion_mnist
path: null          # a folder with the four IDX files; null downloads them once
url: https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion
val_fraction: 0.05  # of the training images; the published test set is the test split
split_seed: 0
scale_inputs: true
