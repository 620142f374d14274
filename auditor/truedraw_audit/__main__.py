"""The entry point of the `truedraw` command."""

import sys


def main() -> None:
    try:
        from truedraw_audit import cli

        cli.main()
    except ModuleNotFoundError as error:
        # A serving image may have only the SDK's dependencies, after an install with --no-deps.
        print(f"truedraw: the auditor needs {error.name}; install truedraw with its dependencies", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
