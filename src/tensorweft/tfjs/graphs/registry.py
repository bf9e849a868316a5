"""The table of graph operators.

An operator is a function whose positional arguments are a node's inputs, and whose other parameters are the
node's attributes, in snake case. It may also ask for `attrs` (all of them), `name` (the node's) and `resources`
(the model's tables).
"""

from tensorweft.tfjs.calls import Table

OPERATORS = Table()
operator = OPERATORS.define
