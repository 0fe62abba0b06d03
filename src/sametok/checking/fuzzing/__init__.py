"""Differential fuzzing: find inputs on which two tokenizers disagree, and the cause of each."""
