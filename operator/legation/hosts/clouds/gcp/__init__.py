"""Google Cloud: hosts, and Artifact Registry."""
