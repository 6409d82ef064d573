"""Entry point of `python -m boostwood`, which is equivalent to the `boostwood` command."""

from boostwood.cli import main

if __name__ == "__main__":
    main()
