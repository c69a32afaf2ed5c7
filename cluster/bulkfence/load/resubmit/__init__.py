"""Loading corrected bad files, so that each record lands once however often it is resubmitted."""
