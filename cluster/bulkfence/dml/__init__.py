"""DML groups: from a job's statements to the SQL that engines run."""
