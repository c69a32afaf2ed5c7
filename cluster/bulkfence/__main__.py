from bulkfence.cli.start import start

start()
