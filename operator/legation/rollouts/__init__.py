"""Rollouts: a Release's revisions, the stages in which they reach its Targets, and its health."""
