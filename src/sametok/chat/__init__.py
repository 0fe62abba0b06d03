"""Chat encoding: conversations to token ids, with control token protection and assistant masks."""
