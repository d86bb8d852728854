"""`toolkit compare`: from a list of candidates to a recommendation with a confidence bound.

`design` fixes the candidates, spaces and splits. `procedure` and `tuning` decide which runs are
needed, and `driver` has them trained. Tuning runs choose each candidate's setting, and confirming
runs score that setting on held-out rows with new seeds. `evidence` reads those scores, `analysis`
has the statistics, and `verdict` reports the outcome. docs/decisions.md explains the method.
`version_0_1` has the method of the studies that version 0.1 began.
"""
