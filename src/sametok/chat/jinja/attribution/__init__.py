"""Attribution of rendered text to messages, which gives `message_index` and `assistant_mask`.

1. `message_index` attributes each origin run to the message of the loop iteration that emitted it.
2. `segments` splits the text into turns, and corrects that attribution at the turn boundaries.
3. `generation_prompt` locates the generation prompt.
4. `layout` removes the header from each assistant turn, and validates the result.
"""
