from flyrank.cli.main import main

main()
