"""PostgreSQL tables.

target.py is the way in. For a load, plpgsql.py compiles the statements, engines stage the records as binary COPY
(copy_staging.py), apply.py sends them to the server, and commits.py ends the transaction. The table's
versions and history are in the tables of own_tables.py.
"""
