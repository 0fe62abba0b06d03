"""The transformers and tokenizers libraries, each run in a worker process."""
