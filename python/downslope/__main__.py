"""The ``downslope`` command."""

import signal
import sys

from . import _core


def main() -> None:
    # Python's own handler would only set a flag, which nothing reads while the command runs.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_core.main(sys.argv))


if __name__ == "__main__":
    main()
