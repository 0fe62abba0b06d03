"""Constrain a model to answer A or B, even if its vocabulary and embedding sizes differ.

    python examples/generate_under_grammar.py [MODEL]

This is a transformers-CFG program in which only the import is changed. transformers-CFG itself fails an
assertion on Gemma 3, whose tokenizer has one token more than its embedding has rows.
"""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

from sametok.cfg import GrammarConstrainedLogitsProcessor, IncrementalGrammarConstraint

model_name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(model_name)
model = AutoModelForCausalLM.from_pretrained(model_name)
print(f"{len(tokenizer):,} tokens, embedding size {model.config.get_text_config().vocab_size:,}")

constraint = IncrementalGrammarConstraint('root ::= ("A" | "B")', "root", tokenizer)
processor = GrammarConstrainedLogitsProcessor(constraint)

inputs = tokenizer("Which is a fruit?\nA. apple\nB. brick\nAnswer:\n", return_tensors="pt")
output_ids = model.generate(**inputs, logits_processor=[processor], max_new_tokens=4, do_sample=False)
print(tokenizer.decode(output_ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
