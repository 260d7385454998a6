"""What the commands in `tools/` share."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path

from .cache import ToolError


def run_command(main: Callable[[], None]) -> None:
    """Run `main` so that a signal unwinds it, ending its children, and a failure is a message."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        main()
    except (ToolError, OSError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
