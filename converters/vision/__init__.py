"""A projector file (`mmproj`) to the picture encoder of a bundle."""
