"""Small connected pieces of a user's model, with its weights, at other sizes."""
