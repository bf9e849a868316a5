"""Turns the loops of TensorFlow 1, cycles through Enter, Merge, Switch and Exit nodes, into While nodes."""

from __future__ import annotations

from collections import defaultdict

from tensorweft.errors import ModelError
from tensorweft.tfjs.graphs.evaluation import Context, Subgraph
from tensorweft.tfjs.graphs.parsing import Source, Step


def replace_frames(steps: dict[str, Step], context: Context) -> None:
    """The nodes inside a loop stay in `steps`, where only the loop's own functions reach them."""
    frames: dict[str, list[Step]] = defaultdict(list)
    users: dict[str, list[Step]] = defaultdict(list)
    for step in steps.values():
        if step.op == "Enter":
            frames[step.attrs["frame_name"]].append(step)
        for source in step.inputs:
            users[source.node].append(step)
    for name, enters in frames.items():
        _replace(f"{name} (loop)", enters, steps, users, context)


def _replace(
    name: str, enters: list[Step], steps: dict[str, Step], users: dict[str, list[Step]], context: Context
) -> None:
    inputs, outputs, conditions = [], [], []
    for position, enter in enumerate(enters):
        merge = next((user for user in users[enter.name] if _next_value(user, steps)), None)
        inputs.append(Source((merge or enter).name))
        outputs.append((merge and _next_value(merge, steps)) or inputs[-1])
        for switch in users[merge.name] if merge else ():
            if switch.op == "Switch" and steps[switch.inputs[1].node].op == "LoopCond":
                conditions.append(switch.inputs[1])
                steps[switch.name] = Step(switch.name, "IdentityN", [inputs[-1]] * 2)
                for user in users[switch.name]:
                    if user.op == "Exit":
                        steps[user.name] = Step(user.name, "Identity", [Source(name, position)])
    if not conditions:
        raise ModelError(f"{name} has no condition")
    functions = {
        "cond": Subgraph(steps, inputs, conditions[:1], context),
        "body": Subgraph(steps, inputs, outputs, context),
    }
    after = [other for enter in enters for other in enter.after]
    steps[name] = Step(name, "While", [enter.inputs[0] for enter in enters], after, functions)


def _next_value(merge: Step, steps: dict[str, Step]) -> Source | None:
    """What a loop variable becomes in the next iteration, if `merge` is one."""
    sources = merge.inputs if merge.op == "Merge" else ()
    return next((source for source in sources if steps[source.node].op == "NextIteration"), None)
