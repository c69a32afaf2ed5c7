"""Reading a load's sources on the cluster."""
