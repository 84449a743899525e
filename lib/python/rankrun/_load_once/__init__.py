"""rankrun.load_once: one rank of the node builds an object, and every rank gets it as views of one copy."""
