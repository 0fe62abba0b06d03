"""The formats that tiktoken runs: rank files and tekken.json."""
