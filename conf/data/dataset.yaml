# A Dataset that was given in Python, in the file that its run keeps.
_target_: toolkit.data.given.stored_dataset
path: ???
