from bulkfence.cli.main import main

main()
