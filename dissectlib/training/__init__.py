"""Training: the one loop that every notebook uses, and classifiers to dissect."""
