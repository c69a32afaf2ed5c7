"""From the values that a file holds to a table's columns, with a fault for each that does not fit."""
