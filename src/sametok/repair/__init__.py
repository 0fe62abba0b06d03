"""Plan fixes for the findings of a check, verify them on a copy, and write them."""
