# The characters of a text file.
_target_: toolkit.data.text
path: null
url: null           # with sha256, a download in place of the path
sha256: null
context: 64
stride: null        # between training windows; null is the context
val_fraction: 0.1
test_fraction: 0.0
