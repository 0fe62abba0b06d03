"""The SentencePiece model format."""
