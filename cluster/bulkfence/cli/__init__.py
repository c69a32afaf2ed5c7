"""The command line: a thin layer over `bulkfence.client`."""
