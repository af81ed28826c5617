"""``python -m bayestpp``."""

from bayestpp.cli import main

raise SystemExit(main())
