"""This module lets `python -m preproc_gen` run the command line."""

from preproc_gen.cli import main

if __name__ == "__main__":
    main()
