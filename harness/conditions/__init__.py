"""Environment conditions: resource limits, network and tool faults, and decoy files. Faults are seeded and logged."""
