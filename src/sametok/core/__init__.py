"""The tokenizer description, the error types and the small algorithms that every other package uses."""
