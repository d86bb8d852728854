# @package _global_
# Where does the time go? The table is printed, and kept as profile.txt.
trainer:
  profile: true
tracking:
  experiment: debug
