"""The numbers in which kernels and generated SQL say what came of a statement."""

# What came of one statement. Anything above zero is a fault, with its column or constraint in the higher bytes.
SKIPPED, WROTE, DELETED = 0, -1, -2
PASSED_OVER, MISSED, OLDER = -3, -4, -5
"""What is no fault and changes nothing: a key that is taken, a row that is not found, a record older than its row."""
STILL_REFERRED_TO = 1 << 16
"""Added to the constraint of a FOREIGN_KEY fault that is the parent's and not the child's."""
# The columns of the sweep's verdicts.
FAULT, STATEMENT, APPLIED = range(3)
NO_VALUE, KEPT = -1, -2
"""In place of the number of a value: a NULL or a deleted row's, and whatever the row had before."""
NO_GROUP = -1
"""Below this, a record's group is -2 less the number of the group whose `when` failed."""
