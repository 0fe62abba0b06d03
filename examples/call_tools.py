"""Run a tool-calling loop: render, generate under a grammar, parse, append the result, and generate again.

    python examples/call_tools.py TEMPLATE [MODEL]

TEMPLATE is the path of a Jinja chat template that renders tools, such as Qwen3's. The default MODEL was never
trained on that template, but the grammar guarantees that each of its calls parses and fits the tool's schema.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

import sametok

TEMPERATURES_BY_CITY = {"Paris": 18, "Cairo": 31, "Oslo": 4}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_temperature",
            "description": "Get the current temperature in a city.",
            "parameters": {
                "type": "object",
                "properties": {"city": {"enum": list(TEMPERATURES_BY_CITY)}},
                "required": ["city"],
            },
        },
    }
]


def get_temperature(city):
    return {"city": city, "celsius": TEMPERATURES_BY_CITY[city]}


if len(sys.argv) < 2:
    sys.exit(__doc__)
template = Path(sys.argv[1]).read_text(encoding="utf-8")
model_name = sys.argv[2] if len(sys.argv) > 2 else "HuggingFaceTB/SmolLM2-135M-Instruct"
tok = sametok.load(model_name)
model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)

messages = [{"role": "user", "content": "What is the temperature in Paris?"}]
prompt = tok.encode_chat(
    messages, tools=TOOLS, add_generation_prompt=True, chat_template=template, enable_thinking=False
)
sentence = sametok.Grammar.from_regex(r"[A-Z][^.\n]{0,80}\.")

# A model that was trained to call tools needs only the default, "auto", in every turn.
for tool_choice in ("get_temperature", "none"):
    grammar = sametok.Grammar.from_chat(tok, prompt, content=sentence, tool_choice=tool_choice)
    input_ids = torch.tensor([prompt.ids])
    output_ids = model.generate(
        input_ids,
        attention_mask=torch.ones_like(input_ids),
        logits_processor=[grammar.logits_processor(tok)],
        max_new_tokens=200,
        do_sample=False,
    )
    sampled_ids = output_ids[0, len(prompt.ids) :].tolist()
    response = tok.parse_response(sampled_ids, prompt)
    if response.status != "complete":
        sys.exit(f"the reply is {response.status}; increase max_new_tokens")
    if not response.message.get("tool_calls"):
        print(f"answer: {response.message['content']}")
        break
    results = []
    for call in response.message["tool_calls"]:
        function = call["function"]
        result = json.dumps(get_temperature(**function["arguments"]))
        print(f"call: {function['name']} {json.dumps(function['arguments'])}\nresult: {result}")
        results.append({"role": "tool", "content": result})
    prompt = tok.extend_chat(prompt, sampled_ids, [response.message, *results], on_rewrite="append")
