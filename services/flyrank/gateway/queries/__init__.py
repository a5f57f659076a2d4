"""What a query has been told, and how that becomes a job for the trainer."""
