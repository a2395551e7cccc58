"""The refutation stage: probes and the refuter model look for evidence that lowers the judge's credit."""
