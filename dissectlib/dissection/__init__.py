"""From maps and masks to what each unit detects."""
