"""Planning, running and resuming a matrix of agent rollouts."""
