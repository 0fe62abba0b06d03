"""Attribution of each origin run to the message that the template was processing when it emitted the run."""

from collections import defaultdict
from functools import cache

from sametok.chat.jinja.inputs import is_assistant_message
from sametok.chat.jinja.render import RenderResult
from sametok.chat.jinja.sandbox.taint import NO_MESSAGE, LoopIteration, TextOrigin, get_message_index


def attribute_runs(rendered: RenderResult) -> list[int]:
    """Return a message index, or NO_MESSAGE, for each run of `rendered`.

    A loop iteration processes its item if that is a message, and otherwise the message whose text it emits.
    """
    emitted_messages: dict[LoopIteration, set[int]] = defaultdict(set)
    turn_iterations = set()  # those that emit a role or assistant content
    for _, origin, message_index, iteration in rendered.runs:
        if iteration and message_index != NO_MESSAGE:
            emitted_messages[iteration].add(message_index)
            if origin is not TextOrigin.INPUT:
                turn_iterations.add(iteration)
    inferred_messages = {iteration: max(indices) for iteration, indices in emitted_messages.items()}
    for iteration, message_index in list(inferred_messages.items()):
        while iteration := iteration.parent:
            inferred_messages.setdefault(iteration, message_index)
            emitted_messages[iteration].add(message_index)

    def get_processed_message(iteration: LoopIteration) -> int:
        item = iteration.item if isinstance(iteration.item, dict) else {}
        item_index = get_message_index(item.get("role"))
        return item_index if item_index != NO_MESSAGE else inferred_messages.get(iteration, NO_MESSAGE)

    # A loop that never emits the message that it processes only counts or searches, whatever else it emits.
    emitting_loops = {
        iteration.loop_id
        for iteration, indices in emitted_messages.items()
        if get_processed_message(iteration) in indices
    }

    @cache
    def attribute_iteration(iteration: LoopIteration | None) -> int:
        if iteration is None:
            return NO_MESSAGE
        outer_index, inner_index = attribute_iteration(iteration.parent), get_processed_message(iteration)
        if outer_index == NO_MESSAGE:
            return inner_index if iteration.loop_id in emitting_loops or not emitting_loops else NO_MESSAGE
        # An inner loop may emit later messages, such as the results of a tool call.
        if inner_index > outer_index and iteration.loop_id in emitting_loops:
            message = rendered.messages[inner_index]
            if is_assistant_message(message):  # the loop may only look up the name of a tool call
                return inner_index if iteration in turn_iterations else outer_index
            if inner_index in emitted_messages.get(iteration, ()) or not message.get("content"):
                return inner_index
        return outer_index

    indices = [attribute_iteration(run[3]) for run in rendered.runs]
    if any(NO_MESSAGE < run[2] < index for run, index in zip(rendered.runs, indices, strict=True)):
        _reattribute_gathered_runs(rendered, indices)
    return indices


def _get_outermost_loop_id(iteration: LoopIteration | None) -> int | None:
    while iteration and iteration.parent:
        iteration = iteration.parent
    return iteration.loop_id if iteration else None


def _reattribute_gathered_runs(rendered: RenderResult, indices: list[int]) -> None:
    """Correct `indices` for the text of loops that only gather content, which another loop emits.

    A loop that merges consecutive messages joins their content in the iteration of the next message.
    """
    loop_ids = [_get_outermost_loop_id(run[3]) for run in rendered.runs]
    formatting_loop_ids = {
        loop_id
        for loop_id, (length, origin, _, _), end in zip(
            loop_ids, rendered.runs, rendered.run_ends, strict=True
        )
        if loop_id is not None and origin is TextOrigin.TEMPLATE and rendered.text[end - length : end].strip()
    }
    if not formatting_loop_ids:
        return
    for position, (loop_id, run) in enumerate(zip(loop_ids, rendered.runs, strict=True)):
        if loop_id is not None and loop_id not in formatting_loop_ids:
            indices[position] = run[2] if run[2] != NO_MESSAGE or not position else indices[position - 1]
