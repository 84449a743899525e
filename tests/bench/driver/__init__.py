"""Runs rankrun beside its peers. Each module under sections/ measures one topic; tests/bench/run.sh starts it all."""
