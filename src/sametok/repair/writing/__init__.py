"""Write the result of a repair, to a copy or in place, so that an interruption loses no data."""
