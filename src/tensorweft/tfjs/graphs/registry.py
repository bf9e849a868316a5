"""The table of graph operators.

An operator is a function whose positional arguments are a node's inputs, and whose other parameters are the
node's attributes, in snake case. It may also ask for `attrs` (all of them), `name` (the node's) and `resources`
(the model's tables).
"""

from tensorweft.tfjs.calls import Table

OPERATORS = Table()
operator = OPERATORS.define

# The position of an input that is one integer. TF.js also takes it as a vector of one, as some converters write it.
INTEGER_INPUTS = {
    **dict.fromkeys(("Concat", "Split"), 0),
    **dict.fromkeys(("ArgMax", "ArgMin", "Bincount", "Cumprod", "Cumsum", "DenseBincount", "Multinomial"), 1),
    **dict.fromkeys(("OneHot", "TopKV2", "UniqueV2"), 1),
    **dict.fromkeys(("GatherV2", "LinSpace", "NonMaxSuppressionV4", "SplitV"), 2),
    "ConcatV2": -1,
}
