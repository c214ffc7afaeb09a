"""The demo: a teaching set of collages, made from photographs that ship with scikit-image and scikit-learn."""
