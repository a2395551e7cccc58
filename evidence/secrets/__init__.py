"""Replaces the secrets in a submission with surrogates, before anything is archived.

The app runs from the redacted files, so the judge reads exactly the code that runs. No later stage sees a secret.
"""
