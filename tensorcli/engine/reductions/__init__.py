"""What looks at every value of a view, and gives something small."""
