"""Sets up what every test needs."""

import signal

# A shell starts its background jobs with SIGINT ignored, and the ranks would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
