"""The inputs that the encode fuzzer sends to both tokenizers."""
