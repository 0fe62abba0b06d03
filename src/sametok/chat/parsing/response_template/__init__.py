"""The `response_template` of tokenizer_config.json, transformers' declarative description of a reply."""
