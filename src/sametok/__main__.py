"""Entry point of `python -m sametok`."""

from sametok.cli import main

main()
