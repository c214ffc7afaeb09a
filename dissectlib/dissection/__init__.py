"""From a network and a concept set to what each unit detects, and how far that can be trusted."""
