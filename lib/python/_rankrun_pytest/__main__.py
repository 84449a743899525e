"""What the launcher runs. rank.py is apart from it, so that a fork server can preload that."""

import sys

from _rankrun_pytest.rank import main

if __name__ == "__main__":
    sys.exit(main())
