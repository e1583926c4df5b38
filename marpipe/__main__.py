"""`python -m marpipe` is the command line."""

from marpipe.cli import main

main()
