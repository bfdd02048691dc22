"""What an executor remembers of a sequence, and in which slots, for every target."""
