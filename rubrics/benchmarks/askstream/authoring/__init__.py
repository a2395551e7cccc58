"""Building a dataset in the released AskStream format from drafts."""
