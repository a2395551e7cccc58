"""The deterministic checks. Each type is a `Rule`, which gives the right answer or, on request, the published one."""
