"""Search for a conversation that two sides render differently."""
