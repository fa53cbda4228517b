"""Back ends, which compile the intermediate representations and run them."""
