"""The compiler of optimizer chains: it traces NumPy maths, and turns it into a few fused passes.

`symbols` records the maths as a graph, `passes` cuts the graph into loops, `layout` lays a pass's
loops out as tables, and `calls` runs the whole-array calls between passes. `formulas` and
`statements` print maths for one element. `cpu.update` and `cuda.program` tie the passes together.
"""
