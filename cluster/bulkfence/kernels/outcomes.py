"""The numbers in which kernels and generated SQL say what came of a statement or a record."""

# The result of one statement. Anything above zero is a fault with its column or constraint, from `pack_fault`.
SKIPPED = 0
WROTE = -1
DELETED = -2
PASSED_OVER = -3
"""An INSERT's key was taken, and its group ignores duplicates."""
MISSED = -4
"""An UPDATE or DELETE found no row, and its group ignores that."""
OLDER = -5
"""The record is older than its row, by the column of `--order-by`."""

STILL_REFERRED_TO = 1 << 16
"""Added to the constraint of a FOREIGN_KEY fault that is the parent's and not the child's."""

# What the sweep notes as the fate of each record: its fault or 0, the position of the statement that had the fault,
# and whether the record changed a row.
FAULT, STATEMENT, APPLIED = range(3)

# What a row's slot can have in place of the number of a value.
NO_VALUE = -1
"""The value has a NULL in it, or there is no such row."""
KEPT = -2
"""In what a statement proposes: whatever the row had before."""

# What a record can have in place of the number of its group.
NO_GROUP = -1
"""No group's `when` is true."""
FIRST_WHEN_FAILED = -2
"""The first group's `when` could not be worked out. One less stands for the second group's, and so on."""
