"""Accelerated BPE encoding with fastokens, limited to pipelines on which it matches the native engine."""
