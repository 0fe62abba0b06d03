"""Lock files, which record a tokenizer's behaviour for later checks. docs/locks.md defines the format."""
