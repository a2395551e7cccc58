"""Planning and running a suite of tasks."""
