"""Loading a network, naming its layers and running it."""
