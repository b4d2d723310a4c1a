"""The entry point of `python -m rayshift`."""

from rayshift.cli import main

main()
