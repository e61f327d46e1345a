"""Running a repository over time: deploy, status and doctor."""
