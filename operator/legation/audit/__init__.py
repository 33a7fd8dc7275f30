"""Records of who did what, and notifications of what needs a person."""
