"""Images with concept masks: reading, building and the demo."""
