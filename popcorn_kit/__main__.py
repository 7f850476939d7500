from popcorn_kit.cli import main

main()
