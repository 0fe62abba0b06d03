"""llama.cpp, through the HTTP API of a local or remote llama-server."""
