"""Select an adapter with a control token, without corrupting the prompt.

    python examples/switch_adapters.py [MODEL]

The control token replaces the first *token* of the adapter's invocation. Replacing the first *character*
of "<context>" instead produces "<contextcontext>" in a vocabulary where "<context" is one token.
"""

import sys
import tempfile

import sametok

INVOCATION = "<context>"

tokenizer = sametok.load(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
switch = sametok.Switch(tokenizer, {"relevance": INVOCATION})
adapter = switch.adapters["relevance"]
invocation_ids = list(adapter.invocation_ids)
print(f"{INVOCATION} is {invocation_ids}")
print(f"{adapter.token} has id {adapter.id}, and uses the embedding of id {invocation_ids[0]}")

corrupted_ids = switch.exchange([adapter.id, *tokenizer.encode(INVOCATION[1:], add_special_tokens=False)])
print(f"If it replaced the first character, the model would read {tokenizer.decode(corrupted_ids)!r}")

# Plain encoding can merge the invocation with adjacent text. `Switch.encode_chat` keeps its ids intact.
for content in ("<context>", "Hi <context>", "Hi.<context>", "<context>\n"):
    messages = [{"role": "user", "content": content}]
    plain_ids = tokenizer.encode_chat(messages, add_generation_prompt=True).ids
    token_ids = switch.encode_chat(messages, adapter="relevance", add_generation_prompt=True).ids
    embedded_ids = switch.exchange(token_ids)
    start = token_ids.index(adapter.id)
    embedded_invocation = embedded_ids[start : start + len(invocation_ids)]
    is_same_text = tokenizer.decode(embedded_ids) == tokenizer.decode(plain_ids)
    print(f"{content!r:16} the model embeds {embedded_invocation}, same text: {is_same_text}")

with tempfile.TemporaryDirectory() as output_directory:
    inexact_contexts = switch.save(output_directory)
print(f"In plain transformers or vLLM, the saved template is inexact in {len(inexact_contexts)} contexts:")
for context in inexact_contexts:
    print(f"  {context}")
