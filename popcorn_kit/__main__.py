"""The entry point. Importing the commands takes long enough for a Ctrl-C to land in it."""

import gc
import sys


def main() -> None:
    if sys.platform == "win32":
        print("On Windows, install popcorn-kit inside WSL 2: `wsl --install`.", file=sys.stderr)
        sys.exit(2)
    # Garbage collection during imports and at exit frees nothing, and takes a tenth of a check.
    gc.set_threshold(100_000)
    try:
        from popcorn_kit.base.lifeline import end_with_lifeline

        end_with_lifeline()
        from popcorn_kit.cli import main as run
        from popcorn_kit.targets.resolve import use_local_agent

        use_local_agent()
        run()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
