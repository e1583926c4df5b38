"""`python -m marpipe` is the command line."""

from marpipe.cli.app import main

main()
