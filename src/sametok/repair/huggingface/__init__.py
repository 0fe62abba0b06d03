"""Edits to the tokenizer files of a Hugging Face model directory."""
