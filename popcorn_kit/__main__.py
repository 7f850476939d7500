"""The entry point. Importing the commands takes long enough for a Ctrl-C to land in it."""

import sys


def main() -> None:
    try:
        from popcorn_kit.cli import main as run

        run()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
