"""DuMateBench's task packages and result files."""
