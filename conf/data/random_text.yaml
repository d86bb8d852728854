# Random tokens, for benchmarks.
_target_: toolkit.data.random_text
examples: 2048
context: 64
tokens: 65
