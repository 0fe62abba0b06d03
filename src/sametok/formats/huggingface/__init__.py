"""The formats of the Hugging Face libraries: tokenizer.json, vocabulary files and config files."""
