"""What the methods share. Nothing here is public, and nothing here imports a method."""
